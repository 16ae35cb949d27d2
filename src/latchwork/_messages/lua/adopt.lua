#!lua flags=allow-oom
-- Moves a batch of due members from another program's sorted set into the queue.
-- Returns the time, and microseconds until the next is due, or -1.
--! include changes
local source, spare_id = KEYS[4], ARGV[4]

local function first()
  local found = redis.call('ZRANGE', source, 0, 0, 'WITHSCORES')
  return found[1], found[1] and math.min(math.max(0, math.ceil(tonumber(found[2]) * 1000)), now + 3600000000)
end

local body, due = first()
if body and due <= now then
  once(function()
    local moved = 0
    while body and due <= now and budget > 0 do
      spend(#body)
      moved = moved + 1
      put_pending({
        id = spare_id .. moved, due = due, born = new_stamp(), attempts = 0, crashes = 0,
        tag = '', tail = struct.pack(LENGTHS, 0, 0, 0) .. body,
      })
      redis.call('ZREM', source, body)
      body, due = first()
    end
    return moved
  end)
end
return { now, body and math.max(0, due - now) or -1 }
