#!lua flags=allow-oom
-- Moves a sleeper's slot into the gap just ahead of it, which so passes to the sleeper behind. Nobody is overtaken.
-- Returns the slot's new serial number, and by how many microseconds it has moved.
-- ARGV: the name, the slot's serial number and time, how soon counts as now, and the sandbox's skew.
--! include base
--! import _locks/lua/lib/limiters
--! import _locks/lua/lib/gaps
local key, name, field = KEYS[1], ARGV[1], 'n' .. ARGV[1]
local serial, slot, soon, now = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), clock + ARGV[5]

local format, stored = unpack(redis.call('HMGET', key, 'format', field))
check_format(format)

local record = limiters.decode(stored, now)
local position = gaps.count_up_to(record, serial)
local gap = gaps.at(record, position)
if not gap or gap.last + 1 ~= serial or slot <= now then
  return { serial, 0 }
end

-- What has passed of the gap is lost. So are the gaps further ahead, once this slot is due.
local moved = math.floor(math.min(gap.price, slot - now))
gaps.remove(record, slot - moved <= now + soon and 1 or position, position)
gaps.announce(key, name, record, gaps.add(record, gap.first + 1, serial, moved))
redis.call('HSET', key, field, limiters.encode(record, now))
return { gap.first, moved }
