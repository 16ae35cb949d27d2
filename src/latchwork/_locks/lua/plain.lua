#!lua flags=allow-oom
-- Acquires, renews or releases a raw key that other programs lock too.
--! include base
local key, receipt = KEYS[1], KEYS[2]
local action, format, id, value, ttl = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
local now = math.floor(clock / 1000)

local current = redis.call('GET', key)

-- A timestamp, or a value that callers share, does not say who wrote it. A receipt beside the key does.
local function is_mine()
  if receipt then
    return current and redis.call('GET', receipt) == id .. ' ' .. current
  end
  return current == value
end

local function expiry()
  return current and tonumber(current:match('%d+$'))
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

local is_stale = format == 'timestamp' and (expiry() or now) < now

if action == 'acquire' then
  if not current or is_stale or is_mine() then
    write()
    return { current and format == 'timestamp' and 'taken over' or 'granted' }
  end
  return { 'busy', format == 'timestamp' and (expiry() or now - 1) - now or redis.call('PTTL', key) }
end

if action == 'confirm' then
  -- Just after a takeover, a rival that lost the race for the stale key has overwritten it with its GETSET.
  local noted = redis.call('GET', receipt)
  if current and not is_stale and noted and noted:sub(1, #id + 1) == id .. ' ' then
    write()
    return { 'granted' }
  end
  return { 'busy', 0 }
end

if action == 'renew' then
  if is_stale or not is_mine() then
    return '-'
  end
  write()
  return '+'
end

-- 'release' frees the caller's own lease, and 'unlock' anyone's that has this value.
if (action == 'release' and is_mine()) or (action == 'unlock' and current == value) then
  redis.call('DEL', unpack(KEYS))
  return is_stale and 0 or 1
end
return 0
