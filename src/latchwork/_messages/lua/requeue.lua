#!lua flags=allow-oom
-- Makes dead messages pending, due now and with all their attempts: the newest of one id, or a batch of any.
-- Returns the limit of the batches, then the ids.
--! include changes
local id, spare_id, before = ARGV[4], ARGV[5], tonumber(ARGV[6])

local function revive(message, ids)
  drop_dead(message)
  if redis.call('HEXISTS', records, 'm' .. message.id) == 1 then
    message.id = spare_id .. #ids
  end
  message.due, message.born, message.attempts, message.crashes = now, new_stamp(), 0, 0
  set_error(message, '')
  put_pending(message)
  ids[#ids + 1] = message.id
end

return (once(function()
  local ids = {}
  if id ~= '' then
    local field = newest_dead(id)
    if field then
      revive(load(field, id), ids)
    end
    return { now, ids }
  end
  -- Those that die again meanwhile are due later than the first batch ran, and are left alone.
  before = before > 0 and before or now
  for _, member in ipairs(lane(DEAD, 100)) do
    if budget <= 0 or due_of(member) >= before then
      break
    end
    local dead_id = member:sub(ID_AT)
    revive(load(field_of(DEAD, member:sub(2, 15), dead_id), dead_id), ids)
  end
  return { before, ids }
end))
