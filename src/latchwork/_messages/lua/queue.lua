--! include base
-- A queue has three keys, none of which is ever empty. The first is also its channel.
--   meta, a hash: 'format', 'stamp', 'listed', 'paused', 'rate', 'sweep', and 'r'..caller, a receipt
--   records, a hash: 'm'..id, a message; 'c'..id, its claim; 's'..id, its successor; 'd'..born..id, a dead message
--   index, sorted by member: a lane's letter, then a message's place (due, born), then its id; also
--     'e'..deadline..id for claims, 't'..tag..state..place..id for tags, and 'i'..id..born for the dead
local meta, records, index = KEYS[1], KEYS[2], KEYS[3]
local now = clock + ARGV[1] -- the test sandbox moves time on

-- A pending message is ready, a suspect (it has seen crashes), or a successor that waits for a run to end.
local READY, SUSPECT, WAITING, RUNNING, DEAD = 'p', 's', 'w', 'r', 'd'
local PENDING = { READY, SUSPECT, WAITING }
local SUSPECT_AFTER = 2
local HEAD, LENGTHS, PLACE = '>I8I8I4B', '>HHH', '>I7I7'
local ID_AT = 16 -- in a lane's member

local stored = redis.call('HMGET', meta, 'format', 'stamp', 'sweep', 'listed', 'paused', 'rate', 'r' .. ARGV[2])
check_format(stored[1])

-- What this script may still do, in bytes handled, with a flat price for each message.
local budget = 256 * 1024
local function spend(bytes)
  budget = budget - 1024 - bytes
end

local function lane(letter, count, after)
  local from = '(' .. letter
  return redis.call('ZRANGE', index, from .. (after or ''), from .. '\255', 'BYLEX', 'LIMIT', '0', count)
end

local function due_in(letter, by, count)
  return redis.call('ZRANGE', index, '(' .. letter, '(' .. letter .. struct.pack('>I7', by + 1),
    'BYLEX', 'LIMIT', 0, count)
end

local function due_of(member)
  return (struct.unpack('>I7', member, 2))
end

local function sized(text)
  return struct.pack('>H', #text) .. text
end

local function tag_lane(tag, state)
  return 't' .. sized(tag) .. state
end

local function dead_field(id, born)
  return 'd' .. struct.pack('>I7', born) .. id
end

local function newest_dead(id)
  local from = 'i' .. sized(id)
  local found = redis.call('ZRANGE', index, '(' .. from .. '\255', '(' .. from, 'BYLEX', 'REV', 'LIMIT', 0, 1)[1]
  return found and 'd' .. found:sub(-7) .. id
end

-- The field of a message that a lane lists.
local function field_of(state, place, id)
  if state == DEAD then
    return 'd' .. place:sub(8) .. id
  end
  return (state ~= RUNNING and redis.call('HEXISTS', records, 'c' .. id) == 1 and 's' or 'm') .. id
end
