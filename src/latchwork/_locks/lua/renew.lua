#!lua flags=allow-oom
-- Extends holders and waiters, and never brings one back. Returns a letter for each.
-- ARGV: a name, an id, and a kind and ttl for each.
--! include layout
--! include bucket
local RENEWED, GONE, REVOKED, LOOK = '+', '-', 'r', '?'
local SOON = 1000000

check_format(redis.call('HGET', state, 'format'))

local fields = {}
for n = 1, #ARGV / 3 do
  fields[2 * n - 1], fields[2 * n] = 'e' .. ARGV[3 * n - 1], 'n' .. ARGV[3 * n - 2]
end
local stored = redis.call('HMGET', state, unpack(fields))

local verdicts, updates, removed, added, waiting = {}, {}, {}, {}, {}
for n = 1, #ARGV / 3 do
  local name, entry = ARGV[3 * n - 2], decode_entry(ARGV[3 * n - 1], stored[2 * n - 1])
  local kind, ttl = struct.unpack('>c1I8', ARGV[3 * n])
  if not entry or entry.kind ~= kind or (kind == HOLDER and entry.deadline <= clock) then
    verdicts[n] = GONE
  elseif entry.revoked == 1 then
    verdicts[n] = REVOKED
  else
    verdicts[n] = RENEWED
    -- A holder's place in the order, if it has one, moves with its deadline.
    local lock = kind == HOLDER and stored[2 * n]:sub(-#entry.id) ~= entry.id and decode_lock(name)
    if lock then
      removed[#removed + 1] = member(lock, entry)
    end
    entry.deadline = math.max(entry.deadline, clock + ttl)
    updates[#updates + 1] = fields[2 * n - 1]
    updates[#updates + 1] = encode_entry(entry)
    if lock then
      added[#added + 1] = '0'
      added[#added + 1] = member(lock, entry)
    elseif kind == WAITER then
      waiting[name] = waiting[name] or {}
      waiting[name][entry.id] = n
    end
  end
end
if #updates > 0 then
  redis.call('HSET', state, unpack(updates))
end
if #added > 0 then
  redis.call('ZREM', order, unpack(removed))
  redis.call('ZADD', order, unpack(added))
end

-- This is the waiters' timer: it clears the dead from ahead of them, and makes up for lost wake-ups.
for name, positions in pairs(waiting) do
  local lock = decode_lock(name, redis.call('HGET', state, 'n' .. name))
  local before = budget
  tidy(lock)
  local head = lock.head
  if budget < before then
    save_lock(lock)
    wake_head(lock)
  end
  if budget == 0 then
    verdicts[select(2, next(positions))] = LOOK
  elseif positions[head.id] and (has_room(lock, head.shared) or lock.holder.deadline - clock < SOON) then
    verdicts[positions[head.id]] = LOOK
  end
end
return table.concat(verdicts)
