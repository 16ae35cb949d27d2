#!lua flags=allow-oom
-- Gives a pending message another due time. Returns whether there was one.
--! include changes
local id, at, delay = ARGV[4], tonumber(ARGV[5]), ARGV[6]

return (once(function()
  local message, claim = find(id)
  if not message then
    return 0
  end
  drop_pending(message, claim)
  message.due = math.max(at, now + delay)
  put_pending(message, claim)
  return 1
end))
