-- After an outage every claim looks lapsed. So a claim is taken back only after a reprieve, in which a live worker
-- renews it. The meta field 'grace' says when lapsed claims were first seen, and when their reprieve ends.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/index
local REPRIEVE, LONGEST = '>I8I8', 10000000

local reprieve = {}

-- Returns when the claim with this deadline was seen to have lapsed, and the microseconds that its reprieve has left.
local function covering(deadline)
  if queue.stored.grace then
    local seen_at, ends = struct.unpack(REPRIEVE, queue.stored.grace)
    if deadline <= seen_at and ends - queue.clock <= LONGEST then -- longer only if the clock has been put back
      return seen_at, math.max(0, ends - queue.clock)
    end
  end
end

-- When a claim next needs a look, or infinity.
function reprieve.next_look()
  local deadline = index.first_time(index.EXPIRY)
  local _, left = covering(deadline)
  return deadline <= queue.now and left and queue.now + left or deadline
end

-- The time up to which lapsed claims may be taken back now, if any may. Starts a reprieve of `length` seconds for
-- others, and asks the workers on `channel` to renew: after a jump of the clock they do not know that they are late.
function reprieve.lapsed_by(length, channel)
  local deadline = index.first_time(index.EXPIRY)
  local seen_at, left = covering(deadline)
  if deadline > queue.now then
    if queue.stored.grace then
      redis.call('HDEL', queue.meta, 'grace')
    end
  elseif length == 0 then
    return queue.now
  elseif not seen_at then
    queue.stored.grace = struct.pack(REPRIEVE, queue.now, queue.clock + math.floor(length * 1000000))
    redis.call('HSET', queue.meta, 'grace', queue.stored.grace)
    redis.pcall('SPUBLISH', channel, 'renew') -- pcall: an ACL user may have no channels
  elseif left == 0 then
    return math.min(seen_at, queue.now)
  end
end

return reprieve
