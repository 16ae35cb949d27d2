-- What users do to a schedule. The caller ends with `flush` of schedules.lua.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/store
--! import _cron/lua/lib/cursors
--! import _schedules/lua/lib/schedules
--! import _schedules/lua/lib/ticks
local SAVED = '>I8I8I8I8I8I8Bc8Hc0Hc0'
local JUST_NOW = 5000000
local now = queue.now

local editing = {}

-- See `prepare` in saving.py.
local function decode(packed)
  local offset, interval, start, last_tick, after, first, overlaps, timing, id, terms, tail_at =
    struct.unpack(SAVED, packed)
  return {
    id = id, terms = terms, timing = timing, tail = packed:sub(tail_at), offset = offset,
    last_tick = last_tick > 0 and last_tick, overlaps = overlaps == 1,
    start = start, interval = interval > 0 and interval, after = after, first = first > 0 and first,
  }
end

-- Gives a schedule new times, of which only those after the call count. The ticks of the old ones are withdrawn.
local function restart(schedule, saved, called_at)
  local from = called_at + saved.offset
  local has_just_started = saved.start <= from and saved.start >= from - JUST_NOW -- as with start=now()
  cursors.skip_to(schedule, has_just_started and saved.start - 1 or from)
  schedule.reset, schedule.fired_early, schedule.is_held, schedule.is_behind = schedule.edited, false, false, false
  schedule.anchor, schedule.moved = saved.interval and called_at, false
  if saved.interval then
    return from + saved.interval
  end
  -- The sender's clock may be wrong. If its guess does not cover the cursor, a worker looks now and finds out.
  if saved.after <= schedule.cursor then
    return saved.first
  end
  return now
end

-- A new jitter moves the cursor with the ticks, so that it doubles none. For those that it overtakes, see issue.lua.
local function move_ticks(schedule, offset)
  local shift = offset - schedule.offset
  if shift ~= 0 then
    local by = (schedule.moved and schedule.moved.by or 0) - shift
    cursors.shift(schedule, shift)
    schedule.moved = by > 0 and { at = now, by = by }
  end
end

-- Makes or changes a schedule, for a call that was made `age` microseconds ago.
function editing.save(packed, age)
  local saved = decode(packed)
  local schedule = schedules.load(saved.id)
  if not schedule then
    schedule = { id = saved.id, cursor = 0, offset = saved.offset, open = {} }
  elseif schedule.terms == saved.terms and schedule.tail == saved.tail then
    return
  end
  if not queue.stored.schedules then
    queue.upgrade()
    queue.stored.schedules = '1'
    redis.call('HSET', queue.meta, 'schedules', '1')
  end
  store.spend(#packed)
  schedule.edited = queue.new_stamp()
  move_ticks(schedule, saved.offset)
  local look_at = schedule.terms == saved.terms and schedule.look_at or now
  if schedule.timing ~= saved.timing then
    look_at = restart(schedule, saved, now - age)
  elseif not schedule.look_at then -- it has issued its last tick, and a later end must not make up for the time since
    cursors.skip_to(schedule, now - age)
  end
  for _, name in ipairs({ 'terms', 'timing', 'offset', 'last_tick', 'overlaps', 'tail' }) do
    schedule[name] = saved[name]
  end
  schedule.look_at, schedule.trouble = not schedule.paused and look_at, false
  ticks.update_all(schedule, schedule.open)
  schedules.put(saved.id, schedule)
end

-- Returns whether there was one.
function editing.remove(id)
  local schedule = schedules.load(id)
  if schedule then
    ticks.update_all(false, schedule.open)
    schedules.put(id, false)
  end
  return schedule and true
end

function editing.pause(schedule)
  if not schedule.paused then
    schedule.edited = queue.new_stamp()
    schedule.paused, schedule.reset, schedule.look_at = true, schedule.edited, false
    schedule.is_held, schedule.is_behind, schedule.trouble = false, false, false
    ticks.update_all(schedule, schedule.open)
  end
end

function editing.resume(schedule)
  if schedule.paused then
    cursors.skip_to(schedule, now)
    schedule.paused, schedule.look_at = false, now
  end
end

-- Returns whether there was room.
function editing.trigger(schedule, due)
  local has_room = ticks.survey(schedule) < ticks.MOST_WAITING
  if has_room then
    ticks.add(schedule, schedule.id .. string.format('@t%d', queue.new_stamp()), due, 0)
  end
  return has_room
end

return editing
