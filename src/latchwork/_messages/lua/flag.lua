#!lua flags=allow-oom
-- Sets or clears one of a queue's flags: 'paused', or 'listed' in the registry.
--! include changes
local flag, is_set = ARGV[4], ARGV[5] == '1'

return (once(function()
  if is_set then
    redis.call('HSET', meta, flag, '1')
  else
    redis.call('HDEL', meta, flag)
    soonest = 0
  end
  return 1
end))
