-- Sending and cancelling one message.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/states
--! import _messages/lua/lib/record
--! import _messages/lua/lib/store
--! import _messages/lua/lib/outcomes
local KEEP, REPLACE = 'k', 'r'

local changes = {}

-- Returns the time `max_delay` after a message's first send, and that send if its birth does not tell.
local function cap(born, old, max_delay)
  local first_sent = old and tonumber(record.parts(old).first_sent) or math.min(born, queue.now)
  return first_sent + max_delay, born > first_sent + 1000000 and first_sent -- the clock has been put back
end

-- Takes what sending.py prepares, and when the user made the call if that was before now.
-- Returns the due time, negative if the id was in use; or nothing if that is an error.
function changes.send(id, options, tail, called)
  local now, if_exists, at, delay, max_delay = queue.now, struct.unpack('>c1I8I8i8', options)
  local old, running = store.find(id)
  local holder = old or running and running.claim.cancelled == 0 and running -- a cancelled run has given up its id
  local holders_due, reserved_until = holder and record.due(holder), nil
  if not holder and queue.stored.format == queue.LATEST_FORMAT then
    reserved_until, holders_due = store.reservation(id)
    holders_due = reserved_until and reserved_until > now and holders_due
  end
  if holders_due and if_exists == KEEP then
    return -holders_due
  elseif holders_due and if_exists ~= REPLACE then
    return nil
  elseif reserved_until then
    store.free(id, reserved_until)
  end

  local born, latest, first_sent = old and old.born or queue.new_stamp(), math.huge, nil
  if max_delay >= 0 then
    latest, first_sent = cap(born, old, max_delay)
  end
  now = born > now and born < now + 1000 and born or now -- so that none of a batch is due before its birth
  called = called or now
  local message = record.new(id, math.max(called, math.min(latest, math.max(at, called + delay))), born, tail, called)
  if first_sent then
    message.tail = record.edited(message, { details = { first_sent = string.format('%d', first_sent) } })
  end
  if old then
    store.move(old, states.GONE)
  end
  store.move(message, running and states.SUCCESSOR or states.PENDING, message.due < now and { due = now })
  return old and -message.due or message.due
end

-- A running message goes on, with no retry and no successor. Returns 'removed', 'running' or 'not_found'.
-- Given a state and a birth, it is only about the message that has both.
function changes.cancel(id, abort, state, born)
  local message, running = store.find(id)
  if born then
    message = state == states.PENDING and message and message.born == born and message
    running = state == states.RUNNING and running and store.complete(running).born == born and running
  end
  if message then
    outcomes.finish(message, states.CANCELLED)
  end
  if running then
    store.mark_claim(running, states.IS_CANCELLED + (abort and states.IS_ABORTED or 0))
  end
  if running and abort then
    redis.pcall('SPUBLISH', queue.meta, 'renew') -- the reply to its renewal tells the worker
  end
  return running and 'running' or message and 'removed' or 'not_found'
end

return changes
