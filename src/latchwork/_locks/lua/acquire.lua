#!lua flags=allow-oom
-- Grants the lock if it has room and nobody is ahead; otherwise queues the caller, or turns it away.
--! include layout
local name, id, who, terms, queueing = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local ttl, limit, shared = struct.unpack('>I8I4B', terms)

local stored = redis.call('HMGET', state, 'format', 'stamp', 'n' .. name, 'e' .. id)
check_format(stored[1])
if not stored[1] then
  redis.call('HSET', state, 'format', FORMAT)
  redis.call('ZADD', order, '0', '')
end

local stamp = math.max(clock, (stored[2] and struct.unpack('>I8', stored[2]) or 0) + 1)
local sweeps = stamp % 64 == 0

-- The common case, a free mutex, is over before the rest of this script has even been defined.
if not stored[3] and not stored[4] and limit == 1 and shared == 0 and not sweeps then
  redis.call('HSET', state, 'stamp', struct.pack('>I8', stamp), 'n' .. name, struct.pack(LOCK, 1, 1, 0, 0) .. id,
    'e' .. id, struct.pack(ENTRY, HOLDER, clock + ttl, clock, stamp, 0, 0, 0) .. who)
  return stamp
end

--! include bucket
--! include sweep
-- A waiter that has lapsed comes back with its old ticket. With no waiter_ttl, the caller will not wait.
local waiter_ttl, ticket, gated = struct.unpack('>I8I8B', queueing)
local lock, mine = decode_lock(name, stored[3]), decode_entry(id, stored[4])
if mine and mine.kind == ABANDONED then
  return { 'abandoned' }
end

local function enter(kind, lifetime, number, since, revoked)
  local entry = {
    id = id, kind = kind, deadline = clock + lifetime, since = since, number = number,
    shared = shared, revoked = revoked, gated = kind == WAITER and gated or 0, who = who,
  }
  if kind == HOLDER and lock.limit == 1 and shared == 0 then
    lock.sole = id
  else
    redis.call('ZADD', order, '0', member(lock, entry))
  end
  redis.call('HSET', state, 'stamp', struct.pack('>I8', stamp), 'n' .. name, encode_lock(lock),
    'e' .. id, encode_entry(entry))
end

if stored[3] then
  -- Taken out and put back below, so that a repeated request writes again and WAIT covers it.
  if mine then
    remove(lock, mine)
    ticket = mine.kind == WAITER and mine.number or ticket
  end
  tidy(lock)
  if mine and mine.kind == HOLDER and mine.deadline > clock then
    lock.holders = lock.holders + 1
    enter(HOLDER, ttl, mine.number, mine.since, mine.revoked)
    return mine.number
  end
  if lock.holders + lock.waiters > 0 and lock.limit ~= limit then
    save_lock(lock)
    return { 'other limit', lock.limit }
  end
end
lock.limit = limit

local is_first = not lock.head or (ticket > 0 and ticket < lock.head.number)
if is_first and has_room(lock, shared) then
  lock.holders, lock.shared = lock.holders + 1, shared
  enter(HOLDER, ttl, stamp, clock, 0)
  wake_head(lock)
  if sweeps then
    sweep(redis.call('HRANDFIELD', state, '16', 'WITHVALUES'))
  end
  return stamp
end

if ticket == 0 then
  ticket = stamp
end
local queue = lock.prefix .. WAITER
local ahead = is_first and 0 or redis.call('ZLEXCOUNT', order, '[' .. queue, '(' .. queue .. struct.pack('>I8', ticket))
if waiter_ttl > 0 then
  lock.waiters = lock.waiters + 1
  enter(WAITER, waiter_ttl, ticket, math.min(ticket, clock), 0)
else
  save_lock(lock)
end
if budget < 200 or (mine and waiter_ttl == 0) then
  wake_head(lock) -- the head, or what stood in its way, has just changed
end

-- Nobody announces that a holder has lapsed, so the head must look for itself.
local look_in = budget == 0 and 0 or is_first and lock.holder.deadline - clock or -1
local holder = lock.holder or { who = '', since = clock }
return { 'busy', ticket, look_in, ahead, lock.holders, holder.who, clock - holder.since }
