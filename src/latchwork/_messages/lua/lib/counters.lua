-- The counts of a queue that only grow: the meta fields 'done', 'failed' and 'expired'.
--! import _messages/lua/lib/queue
local counters = {}

function counters.add(name, count)
  -- Not HINCRBY, which the ACL rules of release 0.1.0 do not allow.
  redis.call('HSET', queue.meta, name, (redis.call('HGET', queue.meta, name) or 0) + count)
end

return counters
