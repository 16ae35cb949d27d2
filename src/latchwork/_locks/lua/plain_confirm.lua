#!lua
-- Finishes the takeover of a stale timestamp. A rival that lost the race for it may have overwritten ours by GETSET.
--! include plain_key
local noted = redis.call('GET', receipt)
if current and not is_stale and noted and noted:sub(1, #id + 1) == id .. ' ' then
  write()
  return { 'granted' }
end
return { 'busy', 0 }
