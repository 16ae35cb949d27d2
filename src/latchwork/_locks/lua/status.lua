#!lua flags=allow-oom
-- Describes locks, each with its first holders and waiters, until the reply is large enough.
-- ARGV: the names.
--! include layout
--! include bucket
local SHOWN = 1000

check_format(redis.call('HGET', state, 'format'))

local function describe(lock, kind)
  local described = {}
  for _, entry in ipairs(entries(lock, kind, SHOWN)) do
    if entry.deadline > clock then
      described[#described + 1] = { entry.who, entry.since, entry.number, entry.shared, entry.revoked, entry.deadline }
    end
  end
  return described
end

local statuses, size = {}, 0
for _, name in ipairs(ARGV) do
  local lock = decode_lock(name, redis.call('HGET', state, 'n' .. name))
  local holders = lock.holders > 0 and describe(lock, HOLDER) or {}
  local waiters = lock.waiters > 0 and describe(lock, WAITER) or {}
  local unseen_holders, unseen_waiters = math.max(0, lock.holders - SHOWN), math.max(0, lock.waiters - SHOWN)
  statuses[#statuses + 1] = { lock.limit, holders, waiters, #holders + unseen_holders, #waiters + unseen_waiters }
  size = size + 1 + lock.holders + lock.waiters
  if size > 400 then
    break
  end
end
return statuses
