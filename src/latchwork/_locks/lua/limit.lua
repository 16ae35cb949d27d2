#!lua flags=allow-oom
-- Reserves a limiter's next slot, unless that is further off than the caller will wait.
-- Returns the microseconds until the slot: 0 if it is now, negated if it is not reserved, and otherwise in a list
-- with the reservation's serial number and the slot's time.
--! include base
--! import _locks/lua/lib/limiters
local key, field, id, terms, skew = KEYS[1], 'n' .. ARGV[1], ARGV[2], ARGV[3], ARGV[4]
-- In microseconds: what this request uses of the rate, what a whole burst does, and the caller's `wait`.
local price, allowance, patience = struct.unpack('>ddd', terms)
local ROUNDING = 0.001
local now = clock + skew

local format, sweep, stored = unpack(redis.call('HMGET', key, 'format', 'sweep', field))
check_format(format)
if not format then
  redis.call('HSET', key, 'format', FORMAT)
end

local record = limiters.decode(stored, now)
local is_repeat = record.last_id == id
local debt_after = is_repeat and record.debt or record.debt + price
local delay = math.max(0, math.ceil(debt_after - allowance - ROUNDING))
local is_reserved = is_repeat or delay <= patience
if is_reserved and not is_repeat then
  record.debt, record.serial, record.last_id = debt_after, record.serial + 1, id
end
-- A repeat writes too: WAIT covers only what was written on its own connection.
if is_reserved or record.clock_went_back then
  redis.call('HSET', key, field, limiters.encode(record, now))
end

limiters.sweep(key, sweep, now)
if not is_reserved or delay == 0 then
  return -delay
end

--! import _locks/lua/lib/gaps
gaps.announce(key, ARGV[1], record, gaps.at(record, 1)) -- again, in case that was missed
return { delay, record.serial, now + delay }
