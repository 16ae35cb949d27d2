#!lua flags=allow-oom
-- Removes a pending message. A running one goes on, with no retry and no successor.
--! include changes
local id = ARGV[4]

return (once(function()
  local message, claim = find(id)
  if message then
    drop_pending(message, claim)
  end
  if claim then
    cancel_claim(claim)
  end
  return claim and 'running' or message and 'removed' or 'not_found'
end))
