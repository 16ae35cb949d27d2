#!lua
-- Stores messages in order. Stops early at an id that is in use, if its message says so, or after much work.
-- ARGV, after the usual three: an id, options and a record's tail for each.
-- Returns whether the queue is listed, then each stored message's due time: negative if its id was in use.
--! include changes
local ERROR, KEEP = 'e', 'k'

local dues = once(function()
  local dues = {}
  for i = 4, #ARGV, 3 do
    local id, tail = ARGV[i], ARGV[i + 2]
    local if_exists, at, delay, max_delay = struct.unpack('>c1I8I8i8', ARGV[i + 1])
    if budget <= 0 then
      break
    end
    local old, claim = find(id)
    if (old or claim) and if_exists == ERROR then
      break
    elseif (old or claim) and if_exists == KEEP then
      dues[#dues + 1] = -(old and old.due or struct.unpack('>I7', claim.place))
    else
      local tag_size = struct.unpack('>H', tail)
      local message = {
        id = id, due = math.max(at, now + delay), born = old and old.born or new_stamp(),
        attempts = 0, crashes = 0, tag = tail:sub(7, 6 + tag_size), tail = tail,
      }
      if max_delay >= 0 then
        message.due = math.min(message.due, math.max(now, message.born + max_delay))
      end
      if old then
        drop_pending(old, claim)
      end
      put_pending(message, claim)
      dues[#dues + 1] = old and -message.due or message.due
    end
  end
  return dues
end)
return { stored[4] and 1 or 0, dues }
