#!lua flags=allow-oom
-- Removes holders and waiters, and wakes whoever is next. Returns how many of them had not lapsed.
-- ARGV: a name and an id for each.
--! include bucket

-- An acquire that its caller gave up on may still be on its way, and must then find that it is not wanted.
local ABANDONED_FOR = 15000000

local live = 0
for i = 1, #ARGV, 2 do
  local name, id = ARGV[i], ARGV[i + 1]
  local stored = redis.call('HMGET', state, 'format', 'n' .. name, 'e' .. id)
  check_format(stored[1])
  local entry = decode_entry(id, stored[3])
  if not entry then
    if stored[1] then
      local mark = { kind = ABANDONED, deadline = clock + ABANDONED_FOR, since = 0, number = 0, shared = 0, revoked = 0, who = '' }
      redis.call('HSET', state, 'e' .. id, encode_entry(mark))
    end
  elseif entry.kind ~= ABANDONED then
    local lock = decode_lock(name, stored[2])
    if lock.holders + lock.waiters == 1 then
      redis.call('ZREM', order, member(lock, entry))
      redis.call('HDEL', state, 'n' .. name, 'e' .. id)
    else
      remove(lock, entry)
      tidy(lock)
      save_lock(lock)
      wake_head(lock)
    end
    if entry.deadline > clock and entry.revoked == 0 then
      live = live + 1
    end
  end
end
return live
