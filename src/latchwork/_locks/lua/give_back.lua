#!lua flags=allow-oom
-- Frees a limiter's slot that will not be used. Newcomers must not pass those who sleep behind it, so it becomes a gap,
-- into which these move up.
-- A caller that never had its reply has no serial number, and can free its slot only if that is still the last.
--! include base
--! import _locks/lua/lib/limiters
--! import _locks/lua/lib/gaps
local key, name, field, id, terms, skew = KEYS[1], ARGV[1], 'n' .. ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local serial, price, now = tonumber(ARGV[5]), struct.unpack('>d', terms), clock + skew

local format, stored = unpack(redis.call('HMGET', key, 'format', field))
check_format(format)

local record = limiters.decode(stored, now)
serial = record.last_id == id and record.serial or serial
if record.debt == 0 or not serial or serial > record.serial then
  return 0
end

local gap, foremost = gaps.add(record, serial, serial, price), gaps.at(record, 1)
gaps.announce(key, name, record, gap)
if foremost and not (gap and gap.first == foremost.first) then
  gaps.announce(key, name, record, foremost) -- again, in case that was missed
end
redis.call('HSET', key, field, limiters.encode(record, now))
return 0
