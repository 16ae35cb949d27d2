#!lua flags=allow-oom
-- Issues the ticks that a worker has worked out, and hands it the next schedules that need a look. Takes an `_Issue`.
-- Returns an `_Issued`; see issuer.py.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/index
--! import _messages/lua/lib/store
--! import _messages/lua/lib/request
--! import _messages/lua/lib/wake
--! import _cron/lua/lib/cursors
--! import _schedules/lua/lib/agenda
--! import _schedules/lua/lib/schedules
--! import _schedules/lua/lib/ticks
local asked, now = cmsgpack.unpack((queue.arguments())), queue.now
local BATCH, LOOK_AGAIN = 80, 60000000

local function has_room(schedule, waiting, due_waiting, runs)
  if schedule.overlaps then
    return waiting < ticks.MOST_WAITING and (due_waiting == 0 or queue.budget > 0)
  end
  return due_waiting + #runs == 0
end

-- A run may have begun and ended before any worker came to the tick.
local function is_skipped(schedule, runs, due)
  if schedule.overlaps then
    return false
  elseif cursors.falls_into(runs, due) then
    return true
  elseif schedule.last_run and not schedule.is_behind then
    local _, _, _, started, ended = schedules.decode_run(schedule.last_run)
    return started <= due and due <= ended
  end
end

-- Less jitter puts no tick in the past. One that it has overtaken is due at the edit, or as before if that is earlier.
local function due_of(schedule, tick)
  local moved = schedule.moved
  if not moved or tick > moved.at then
    return tick
  end
  local due = math.min(tick + moved.by, moved.at)
  moved.at = math.max(moved.at, due + 1) -- the next needs a time of its own, of which its id is made
  return due
end

-- Makes a message of each tick that does not fall into a run. At the first for which there is no room, the schedule is
-- held: its cursor stays before that tick, and `missed` decides about it when there is room.
local function issue(schedule, plan)
  local waiting, due_waiting, runs = ticks.survey(schedule)
  local planned = cursors.advance(schedule, plan)
  local is_held = false
  schedule.look_at = plan.next_tick or false
  for _, tick in ipairs(planned) do
    local due = due_of(schedule, tick)
    if not is_skipped(schedule, runs, due) then
      if not has_room(schedule, waiting, due_waiting, runs) then
        -- The end of a run brings the look forward. Cancelling the tick that waits does not.
        schedule.cursor, is_held = tick - 1, true
        schedule.look_at = math.min(plan.next_tick or math.huge, now + LOOK_AGAIN)
        break
      end
      local id = schedule.id .. string.format('@%d', due)
      local pending, running = store.find(id)
      if not (pending or running) then -- as when the schedule was removed and made again
        ticks.add(schedule, id, due, schedule.offset + due - tick)
        waiting, due_waiting = waiting + 1, due_waiting + 1
      end
    end
  end
  if is_held or schedule.is_held or schedule.trouble or schedule.moved then -- clearing absent fields grows the table
    schedule.is_held, schedule.trouble, schedule.moved = is_held, false, is_held and schedule.moved
  end
  if #planned > 1 or (#planned == 1 and schedule.is_behind) then
    schedule.is_behind = #planned > 1 or is_held
  end
end

-- Another worker may have the zone that this one lacks, so the schedule is tried again. Returns whether this is news.
local function set_aside(schedule, trouble)
  local is_news = not schedule.trouble
  schedule.trouble, schedule.look_at = trouble, now + LOOK_AGAIN
  return is_news
end

-- Does a page of the work that is left after the clock has been put back.
local function follow_rewind()
  local reached = queue.stored.schedules:sub(2)
  local ids = index.entries(agenda.ALL, BATCH, reached)
  for _, id in ipairs(ids) do
    if queue.budget <= 0 then
      break
    end
    local schedule = schedules.load(id)
    if cursors.follow_rewind(schedule) or schedule.is_held or schedule.trouble then
      schedule.anchor = schedule.anchor and math.min(schedule.anchor, now)
      schedule.look_at, schedule.moved = not schedule.paused and now, false
      schedules.put(id, schedule)
    end
    reached = id
  end
  queue.stored.schedules = #ids > 0 and 'r' .. reached or '1'
  redis.call('HSET', queue.meta, 'schedules', queue.stored.schedules)
end

-- One worker at a time has a batch, as others could only repeat its work. If it dies, another goes on in a moment.
-- While workers go through a backlog without a break, no tick in it becomes missed by waiting for its turn.
local function hand_out()
  local holder, turn_ends, on_time_from = agenda.turn()
  local handed = {}
  if turn_ends > now and holder ~= asked.worker then
    return 0, handed
  elseif turn_ends < now - asked.on_time then
    on_time_from = math.max(now - asked.on_time, now - asked.serving_for)
  end
  queue.budget = queue.budget + 128 * 1024 -- so that a script which has spent it all still gets on
  for _, entry in ipairs(queue.stored.paused and {} or index.entries(agenda.LANE, BATCH)) do
    local look_at, id_at = struct.unpack('>I7', entry)
    if look_at > now or (queue.budget <= 0 and #handed > 0) then
      break
    end
    handed[#handed + 1] = schedules.brief(entry:sub(id_at))
  end
  turn_ends = asked.goes_on and now + agenda.TURN or now
  queue.stored.issuing = #handed > 0 and cmsgpack.pack(asked.worker, turn_ends, on_time_from)
  if #handed > 0 then
    redis.call('HSET', queue.meta, 'issuing', queue.stored.issuing)
  elseif holder then
    redis.call('HDEL', queue.meta, 'issuing')
  end
  return on_time_from, handed
end

local broken = request.once(function()
  local broken = {}
  for _, plan in ipairs(not queue.stored.paused and asked.planned_at <= now and asked.plans or {}) do
    if queue.budget <= 0 then
      break
    end
    local schedule = schedules.load(plan.id)
    if schedule and schedule.edited == plan.edited and schedule.cursor == plan.cursor then
      if not plan.trouble then
        issue(schedule, plan)
      elseif set_aside(schedule, plan.trouble) then
        broken[#broken + 1] = plan.id
      end
      schedules.put(plan.id, schedule)
    end
  end
  if (queue.stored.schedules or '1') ~= '1' then
    follow_rewind()
  end
  schedules.flush()
  return broken
end)
local on_time_from, handed = hand_out()
if store.has_news() then
  wake.announce_news()
end
local next_look = agenda.next_look()
return cmsgpack.pack({
  now = now, on_time_from = on_time_from, schedules = handed, broken = broken,
  look_in = next_look < math.huge and math.max(0, next_look - now) or nil,
})
