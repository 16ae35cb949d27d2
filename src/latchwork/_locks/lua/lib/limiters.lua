-- The bytes of a namespace's limiters, which share one hash:
--   'format'
--   'sweep'    when the next page is swept, and its cursor
--   'n'..name  a limiter in use: when it was written, its debt then, the serial number and id of its last
--              reservation, and the gaps that gaps.lua describes
-- The debt is the microseconds that the rate needs to pay for all slots so far. With none, a record says nothing.
local RECORD, SWEEP = '>I8dI8Bc0', '>I8s'
local SWEEP_EVERY = 250000

local limiters = {}

function limiters.encode(record, now)
  return struct.pack(RECORD, now, record.debt, record.serial, #record.last_id, record.last_id) .. record.freed
end

-- Returns the record with its debt as it is now. Serial numbers start at the time, so they outgrow a swept record's.
function limiters.decode(stored, now)
  if not stored then
    return { debt = 0, serial = now, last_id = '', freed = '' }
  end
  local written, debt, serial, last_id, rest = struct.unpack(RECORD, stored)
  debt = math.max(0, debt - math.max(0, now - written))
  local freed = debt > 0 and stored:sub(rest) or ''
  return { debt = debt, serial = serial, last_id = last_id, freed = freed, clock_went_back = written > now }
end

-- Forgets idle limiters: a page now and then, and the next one at once while there is much to forget.
function limiters.sweep(key, stored, now)
  local due, cursor = 0, '0'
  if stored then
    due, cursor = struct.unpack(SWEEP, stored)
  end
  if due > now and due <= now + SWEEP_EVERY then
    return
  end
  local next_cursor, page = unpack(redis.call('HSCAN', key, cursor, 'COUNT', '200'))
  local idle = {}
  for i = 1, #page, 2 do
    if page[i]:sub(1, 1) == 'n' then
      local record = limiters.decode(page[i + 1], now)
      if record.debt == 0 then
        idle[#idle + 1] = page[i]
      elseif record.clock_went_back then
        redis.call('HSET', key, page[i], limiters.encode(record, now))
      end
    end
  end
  if #idle > 0 then
    redis.call('HDEL', key, unpack(idle))
  end
  redis.call('HSET', key, 'sweep', struct.pack(SWEEP, now + (#idle > 20 and 0 or SWEEP_EVERY), next_cursor))
end

return limiters
