#!lua
-- Stores messages in order. Stops early at an id that is in use, if its message says so, or after much work.
-- Takes an id, options and a record's tail for each.
-- Returns '+' if the queue is in the registry and '-' if not. Then, in MessagePack, each stored message's due time:
-- negative if its id was in use.
--! include lib/quick_send
local dues, has_news = quick_send()
if dues and not has_news then
  return '+' .. dues
end

-- Modules are set up only where they are imported, and that takes time.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/request
--! import _messages/lua/lib/store
--! import _messages/lua/lib/changes
local FIRST = 4 -- of the script's own arguments

dues = dues or cmsgpack.pack((request.once(function()
  local stored = {}
  for i = FIRST, #ARGV, 3 do
    local due = queue.budget > 0 and changes.send(ARGV[i], ARGV[i + 1], ARGV[i + 2])
    if not due then
      break
    end
    stored[#stored + 1] = due
  end
  return stored
end)))
if has_news or store.has_news() then
  --! import _messages/lua/lib/wake
  wake.announce_news()
end
return (queue.stored.listed and '+' or '-') .. dues
