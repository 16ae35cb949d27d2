-- How a message finishes: it is counted, its id may stay in use, and it stays on record if the queue retains outcomes.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/states
--! import _messages/lua/lib/store
--! import _messages/lua/lib/runs
local DONE, EXPIRED = states.DONE, states.EXPIRED
local NEVER = 2 ^ 53 - 2

local outcomes = {}
local last = {} -- the plain successes that were claimed together have the same outcome

-- A `_Run` of core.py.
function outcomes.encode(state, ending, token, is_running)
  return cmsgpack.pack({
    finished = queue.now, started = token, worker = token and runs.of(token).worker, is_uncounted = is_running,
    progress = ending.progress, result = ending.result, error = state == DONE and ending.error or nil,
  })
end

-- The changes that put a message on record.
local function changes_for(state, ending, token, is_running)
  if ending ~= last.ending or token ~= last.token or state ~= last.state or is_running ~= last.is_running then
    last = { ending = ending, token = token, state = state, is_running = is_running }
    last.changes = { finished = queue.now, outcome = outcomes.encode(state, ending or {}, token, is_running) }
  end
  return last.changes
end

-- `ending` and `token` are of the run that finishes it, if one does.
function outcomes.finish(message, state, ending, token)
  local counts = store.counts
  if state == DONE then
    counts.done = counts.done + 1
    local is_unique = message.unique_until and message.unique_until > queue.now
    if is_unique and not (message.claim and message.claim.cancelled > 0) then
      store.reserve(message.id, message.unique_until, message.place)
    end
  elseif state == EXPIRED then
    counts.expired = counts.expired + 1
  end
  if not queue.rules.retain then
    return store.move(message, states.GONE)
  end
  store.move(store.complete(message), state, changes_for(state, ending, token, message.state == states.RUNNING))
end

function outcomes.has_expired(message)
  return message.expires and message.expires <= queue.now
end

-- Finished messages from before this time are no longer on record, even if they have not been trimmed yet.
function outcomes.horizon()
  return queue.rules.retain and math.max(0, queue.now - queue.rules.retain) or NEVER
end

return outcomes
