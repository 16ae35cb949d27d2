-- Loading schedules, and `flush`, which alone writes them. A schedule is the field 'S'..id of its queue's records.
--
-- As it was saved (see saving.py):
--   terms           JSON that only Python reads, and `timing`, a digest of what in it decides when the ticks are
--   offset, last_tick, overlaps   its jitter; its `end`, or false; whether runs may overlap
--   tail            that of each tick's record
-- And its state:
--   anchor          for `every` without `start`, the time of the call; otherwise false
--   edited, reset   stamps: of its last change, and of the last that withdrew its waiting ticks
--   cursor, unbroken_since, fired_early   see cursors.lua. These times include the jitter
--   look_at         when a worker should next look at it, or false
--   open            for each of its ticks that is running or has yet to start, by id, the attempts that are over.
--                   Some may have been cancelled since
--   last_run        see `encode_run`
--   moved           until its next look after an edit that brought its ticks forward: when that was, and by how much
--   paused, trouble; is_held, whether a tick is due but must wait for another; is_behind, whether it is catching up
--
-- In the index: 'A'..id, all; 'T'..tag..id, those with a tag; 'B'..id, those with trouble; 'N'..look_at..id.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/record
--! import _messages/lua/lib/store
--! import _schedules/lua/lib/agenda
-- A tick reads its schedule four times and writes it twice, so the usual fields have fixed places, with 0 for false.
local RECORD, RUN = '>I7I7I7I7I7I7I7I7Bc8Hc0Hc0I4c0Hc0', '>sI7I4I7I7Hc0'
local RARE = { 'fired_early', 'paused', 'trouble', 'is_held', 'is_behind', 'moved' }
local ALL, BROKEN = agenda.ALL, agenda.BROKEN

local schedules = {}
local loaded, changed = {}, {} -- by id, what this script has read; and the ids of those to write
local stored_tail, stored_look_at, stored_trouble = {}, {}, {} -- by id, what says how it is listed

function schedules.tag_lane(tag)
  return 'T' .. struct.pack('>H', #tag) .. tag
end

local function decode(id, bytes)
  local edited, reset, cursor, unbroken_since, look_at, anchor, offset, last_tick, overlaps, timing, terms, last_run,
    open, rare, tail_at = struct.unpack(RECORD, bytes)
  local schedule = {
    id = id, edited = edited, reset = reset, cursor = cursor, unbroken_since = unbroken_since, offset = offset,
    look_at = look_at > 0 and look_at, anchor = anchor > 0 and anchor, last_tick = last_tick > 0 and last_tick,
    overlaps = overlaps == 1, timing = timing, terms = terms, last_run = last_run ~= '' and last_run,
    open = open == '' and {} or cmsgpack.unpack(open), tail = bytes:sub(tail_at),
  }
  if rare ~= '' then
    for name, value in pairs(cmsgpack.unpack(rare)) do
      schedule[name] = value
    end
  end
  return schedule
end

local function encode(one)
  local last_run, open, rare = one.last_run or '', next(one.open) and cmsgpack.pack(one.open) or '', nil
  for i = 1, #RARE do
    if one[RARE[i]] then
      rare = rare or {}
      rare[RARE[i]] = one[RARE[i]]
    end
  end
  rare = rare and cmsgpack.pack(rare) or ''
  return struct.pack(RECORD, one.edited, one.reset, one.cursor, one.unbroken_since, one.look_at or 0, one.anchor or 0,
    one.offset, one.last_tick or 0, one.overlaps and 1 or 0, one.timing, #one.terms, one.terms, #last_run, last_run,
    #open, open, #rare, rare) .. one.tail
end

function schedules.encode_run(status, tick, attempt, started, ended, error_type, reason)
  return struct.pack(RUN, status, tick, attempt, started, ended, #error_type, error_type) .. reason
end

-- Returns what `encode_run` was given.
function schedules.decode_run(bytes)
  local status, tick, attempt, started, ended, error_type, reason_at = struct.unpack(RUN, bytes)
  return status, tick, attempt, started, ended, error_type, bytes:sub(reason_at)
end

local function note_stored(id, one)
  stored_tail[id], stored_look_at[id], stored_trouble[id] = one and one.tail, one and one.look_at, one and one.trouble
end

-- False if there is none.
function schedules.load(id)
  local schedule = loaded[id]
  if schedule == nil then
    local bytes = redis.call('HGET', queue.records, 'S' .. id)
    schedule = bytes and decode(id, bytes)
    loaded[id] = schedule
    if schedule then
      note_stored(id, schedule)
      store.spend(#bytes)
    end
  end
  return schedule
end

-- What a worker needs to work out a stored schedule's ticks: a `_Brief` of issuer.py. Cheaper than `load`.
function schedules.brief(id)
  local bytes = redis.call('HGET', queue.records, 'S' .. id)
  local edited, _, cursor, _, _, anchor, offset, _, _, _, terms, _, _, rare = struct.unpack(RECORD, bytes)
  local moved = rare ~= '' and cmsgpack.unpack(rare).moved
  store.spend(#bytes)
  return { id, edited, cursor, terms, anchor, offset, moved or nil }
end

-- Notes that an id's schedule is new or has changed, or with false that it is gone.
function schedules.put(id, schedule)
  if not changed[id] then
    changed[#changed + 1], changed[id] = id, true
  end
  loaded[id] = schedule
end

local function tag_member(id, tail)
  local tag = tail and record.new(id, 0, 0, tail, 0).tag or ''
  return tag ~= '' and schedules.tag_lane(tag) .. id
end

local function agenda_member(id, look_at)
  return look_at and agenda.LANE .. struct.pack('>I7', look_at) .. id
end

local function send(command, key, arguments)
  if #arguments > 0 then
    redis.call(command, key, unpack(arguments))
  end
end

-- Writes what has changed. Returns whether a schedule now needs a look before any that the workers know of.
function schedules.flush()
  if #changed == 0 then
    return false
  end
  local deleted, written, unlisted, listed, soonest = {}, {}, {}, {}, math.huge
  local function relist(old_member, new_member)
    if old_member and old_member ~= new_member then
      unlisted[#unlisted + 1] = old_member
    end
    if new_member and old_member ~= new_member then
      listed[#listed + 1], listed[#listed + 2] = '0', new_member
    end
  end
  for _, id in ipairs(changed) do
    local new, old_tail = loaded[id], stored_tail[id]
    local tail, look_at, trouble = new and new.tail, new and new.look_at, new and new.trouble
    if old_tail ~= tail then
      relist(old_tail and ALL .. id, new and ALL .. id)
      relist(tag_member(id, old_tail), tag_member(id, tail))
    end
    relist(stored_trouble[id] and BROKEN .. id, trouble and BROKEN .. id)
    if stored_look_at[id] ~= look_at then
      relist(agenda_member(id, stored_look_at[id]), agenda_member(id, look_at))
      soonest = math.min(soonest, look_at or math.huge)
    end
    if new then
      written[#written + 1], written[#written + 2] = 'S' .. id, encode(new)
    else
      deleted[#deleted + 1] = 'S' .. id
    end
    note_stored(id, new)
  end
  changed = {}
  local is_news = soonest < math.huge and soonest < agenda.next_look()
  send('HDEL', queue.records, deleted)
  send('HSET', queue.records, written)
  send('ZREM', queue.index, unlisted)
  send('ZADD', queue.index, listed)
  return is_news
end

return schedules
