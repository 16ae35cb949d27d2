#!lua flags=allow-oom
-- Grants the lock if it has room and nobody is ahead; otherwise queues the caller, or turns it away.
-- Returns the token, or 'busy', 'paused', 'other limit' or 'abandoned' with its details.
-- ARGV: the name, the request's id, the process, the lock's terms, and how the caller queues.
--! include base
local state, name, id, who = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local ttl, limit, shared = struct.unpack('>I8I4B', ARGV[4])
local lock_field, entry_field = 'n' .. name, 'e' .. id
local format, stamps, pause, stored_lock, stored_entry =
  unpack(redis.call('HMGET', state, 'format', 'stamp', 'pause', lock_field, entry_field))
local SWEEP_EVERY = 64

-- The common case, a free mutex, is over before any module has been set up. So it spells out what it needs of
-- layout.lua: the records of a mutex and of its holder, and `next_stamp` for a clock that has moved on.
local is_free_mutex = not stored_lock and not stored_entry and limit == 1 and shared == 0
if is_free_mutex and format == FORMAT and stamps and #stamps == 32 and clock % SWEEP_EVERY ~= 0 then
  local highest, granted, granted_on, granted_elsewhere = struct.unpack('>I8I8c8I8', stamps)
  if clock > highest and not (pause and struct.unpack('>I8', pause) > clock) then
    local digest = redis.sha1hex(name):sub(1, 8)
    redis.call('HSET', state,
      'stamp', struct.pack('>I8I8c8I8', clock, clock, digest, digest == granted_on and granted_elsewhere or granted),
      lock_field, '\0\0\0\1\0\0\0\1\0\0\0\0\0' .. id,
      entry_field, struct.pack('>c1I8I8I8BBBc0', 'h', clock + ttl, clock, clock, 0, 0, 0, who))
    return clock
  end
end

--! import _locks/lua/lib/layout
local order, gate = KEYS[2], KEYS[3]
check_format(format)
if not format then
  redis.call('HSET', state, 'format', FORMAT)
  redis.call('ZADD', order, '0', '')
end

-- This server has replaced another, and holders that it does not know of may still be putting their leases back.
if pause and layout.pause_left(pause, clock) > 0 then
  return { 'paused', layout.pause_left(pause, clock) }
end

local stamp, stamps_if_granted = layout.next_stamp(stamps, clock, name)

--! import _locks/lua/lib/Bucket
--! import _locks/lua/lib/sweeping
-- A waiter that has lapsed comes back with its old ticket. With no waiter_ttl, the caller will not wait.
local waiter_ttl, ticket, wants_gate = struct.unpack('>I8I8B', ARGV[5])
local at_gate = gate and wants_gate or 0
local bucket = Bucket.open(state, order, clock, stamps, gate)
local lock, mine = Bucket.decode_lock(name, stored_lock), Bucket.decode_entry(id, stored_entry)

if mine and mine.kind == layout.ABANDONED then
  return { 'abandoned' }
elseif mine and mine.kind == layout.HOLDER and not bucket:has_lapsed(mine) then
  -- A repeat writes too: WAIT covers only what was written on its own connection.
  bucket:extend(lock, mine, ttl)
  return mine.stamp
elseif mine then
  bucket:remove(lock, mine)
  ticket = mine.kind == layout.WAITER and mine.stamp or ticket
end

local was_untidy = bucket:tidy(lock, true)
if lock.holders + lock.waiters > 0 and lock.limit ~= limit then
  bucket:save(lock)
  return { 'other limit', lock.limit }
end
lock.limit = limit

local entry = { id = id, shared = shared, revoked = 0, who = who }
local is_first = not lock.head or (ticket > 0 and ticket < lock.head.stamp)
if is_first and Bucket.has_room(lock, shared) then
  entry.kind, entry.deadline, entry.since, entry.stamp = layout.HOLDER, clock + ttl, clock, stamp
  redis.call('HSET', state, 'stamp', stamps_if_granted)
  bucket:add(lock, entry)
  bucket:save(lock)
  lock.first_holder = lock.first_holder or entry
  bucket:wake_head(lock) -- there may be room for it too
  if stamp % SWEEP_EVERY == 0 then
    local some = redis.call('HRANDFIELD', state, '16', 'WITHVALUES')
    sweeping.clear_marks(bucket, some, REPEAT_LIFE)
    sweeping.clear_locks(bucket, some)
  end
  return stamp
end

if ticket == 0 then
  ticket = stamp
end
local queue = lock.prefix .. layout.WAITER
local ahead = is_first and 0 or redis.call('ZLEXCOUNT', order, '[' .. queue, '(' .. queue .. struct.pack('>I8', ticket))
if waiter_ttl > 0 then
  entry.kind, entry.deadline, entry.stamp = layout.WAITER, clock + waiter_ttl, ticket
  entry.since, entry.waits = math.min(ticket, clock), at_gate == 1 and layout.AT_GATE or 0
  redis.call('HSET', state, 'stamp', layout.raise_stamps(stamps, ticket))
  bucket:add(lock, entry)
end
bucket:save(lock)
if was_untidy or (mine and (waiter_ttl == 0 or mine.waits == layout.AT_GATE)) then
  -- The head, or what stood in its way, has just changed. Or the caller has taken a wake-up that was meant for it.
  bucket:wake_head(lock)
end

-- Nobody announces that a holder has lapsed, so the head must look for itself.
local look_in = bucket.budget == 0 and 0 or is_first and lock.first_holder.deadline - clock or -1
local holder = lock.first_holder or { who = '', since = clock }
return { 'busy', ticket, look_in, ahead, lock.holders, holder.who, clock - holder.since, at_gate }
