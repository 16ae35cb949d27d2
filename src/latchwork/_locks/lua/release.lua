#!lua flags=allow-oom
-- Removes holders and waiters, and wakes whoever is next. Returns how many of them had not lapsed.
-- ARGV: a name and an id for each.
--! include layout

local function read(i)
  local stored = redis.call('HMGET', state, 'format', 'n' .. ARGV[i], 'e' .. ARGV[i + 1])
  check_format(stored[1])
  return stored
end

-- The common case, a mutex that nobody waits for, is over before the rest of this script has even been defined.
local first = read(1)
if #ARGV == 2 and first[2] == struct.pack(LOCK, 1, 1, 0, 0) .. ARGV[2] then
  redis.call('HDEL', state, 'n' .. ARGV[1], 'e' .. ARGV[2])
  local _, deadline, _, _, _, revoked = struct.unpack(ENTRY, first[3])
  return deadline > clock and revoked == 0 and 1 or 0
end

--! include bucket
--! include sweep
local ABANDONED_FOR = 15000000

local live, abandoned = 0, 0
for i = 1, #ARGV, 2 do
  local name, id, stored = ARGV[i], ARGV[i + 1], i == 1 and first or read(i)
  local entry = decode_entry(id, stored[3])
  if entry and entry.kind ~= ABANDONED then
    local lock = decode_lock(name, stored[2])
    remove(lock, entry)
    tidy(lock)
    wake_head(lock)
    save_lock(lock)
    if entry.deadline > clock and entry.revoked == 0 then
      live = live + 1
    end
  end
  if not entry or entry.kind ~= HOLDER then
    -- An acquire that its caller gave up on may still be on its way, and must then find that it is not wanted.
    local mark = struct.pack(ENTRY, ABANDONED, clock + ABANDONED_FOR, 0, 0, 0, 0, 0)
    redis.call('HSET', state, 'format', FORMAT, 'e' .. id, mark)
    abandoned = abandoned + 1
  end
end
if abandoned > 0 then
  redis.call('ZADD', order, '0', '')
  -- Marks clear away older marks, or they would pile up behind a lock that is never granted.
  sweep(redis.call('HRANDFIELD', state, 4 * abandoned, 'WITHVALUES'))
end
return live
