#!lua flags=allow-oom
-- Extends the claims that are still a worker's own, and returns the handles of those that are not.
-- ARGV, after the usual three: the lease; whether the worker is leaving; the handles.
--! include changes
local lease, leaving = ARGV[4], tonumber(ARGV[5])

local lost = {}
for i = 6, #ARGV do
  local handle = ARGV[i]
  local claim = claim_of(handle, redis.call('HGET', records, 'c' .. handle:sub(8)))
  if claim then
    claim.leaving = math.max(claim.leaving, leaving)
    extend(claim, now + lease)
  else
    lost[#lost + 1] = handle
  end
end
if leaving == 1 then
  redis.pcall('SPUBLISH', meta, '') -- the leases have become shorter than the others think
end
return lost
