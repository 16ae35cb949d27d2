--! include base
-- A raw key that other programs lock too. Its value is 'unique' to the lease, 'given' by the caller, or a 'timestamp'.
local format, id, value, ttl = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
-- A timestamp, or a value that callers share, does not say who wrote it. A receipt beside the key does.
local key, receipt = KEYS[1], format ~= 'unique' and KEYS[2]
local now = math.floor(clock / 1000)

local current = redis.call('GET', key)
local expiry = format == 'timestamp' and current and tonumber(current:sub(-20):match('%d+$'))
local is_stale = expiry and expiry < now

local function is_mine()
  if receipt then
    return current and redis.call('GET', receipt) == id .. ' ' .. current
  end
  return current == value
end

local function write()
  local written, lifetime = value, ttl
  if format == 'timestamp' then
    -- `value` is the serialiser's header, if any. The key itself expires only to leave nothing behind.
    written, lifetime = value .. string.format('%d', now + ttl), ttl + 60000
  end
  redis.call('SET', key, written, 'PX', lifetime)
  if receipt then
    redis.call('SET', receipt, id .. ' ' .. written, 'PX', lifetime)
  end
end

local function delete()
  redis.call('DEL', key, receipt or key)
end

-- The last key, for the scripts that take it, says for a while that the request with this id is finished.
local function finish()
  redis.call('SET', KEYS[#KEYS], '', 'PX', 15000)
end

local function is_finished()
  return redis.call('EXISTS', KEYS[#KEYS]) == 1
end
