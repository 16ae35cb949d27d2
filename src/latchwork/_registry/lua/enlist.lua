#!lua flags=allow-oom
-- Adds names to the hash of queues, where each is 'q'..name.
--! include base
local queues = KEYS[1]

check_format(redis.call('HGET', queues, 'format'))
for _, name in ipairs(ARGV) do
  redis.call('HSET', queues, 'format', FORMAT, 'q' .. name, '')
end
return 1
