-- How a claim starts and ends, for messages and for cron's ticks.
--
-- An ending is an `Ending` of claims.py. No verdict is success.
-- A policy says what differs between the two users:
--   crash_limit(message)                at which crash a message is given up
--   given_up                            the state in which it then is
--   is_shutdown_a_crash                 whether a run that is cut short by its worker's exit has crashed
--   on_end(running, ending)             optional; called before a claim ends, with only what the claim tells
--   on_late_success(id, token, ending)  optional; called for a success whose claim had been taken back
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/states
--! import _messages/lua/lib/record
--! import _messages/lua/lib/index
--! import _messages/lua/lib/store
--! import _messages/lua/lib/runs
--! import _messages/lua/lib/outcomes
local PENDING, RUNNING, GONE, DONE = states.PENDING, states.RUNNING, states.GONE, states.DONE
local SUCCESS = {}
local MOST_SHUTDOWNS = 3
local MOST_LAPSES_KEPT = 50 -- the details have 64 KiB, of which the sender may use 60,000 bytes
local CRASHED = 'its worker died, or lost touch with the server, while it was running'
local OUTLASTED = 'it was still running when its worker shut down, ' .. MOST_SHUTDOWNS .. ' times in a row'

local claims = {}

function claims.new(token, lease)
  return record.claim(token, runs.deadline_after(lease), 0, 0)
end

-- Extends the claim of a running message, if there is one and it still has this token. Returns whether so.
function claims.extend(running, token, lease, is_leaving)
  if running and running.claim.token == token then
    store.amend_claim(running, { deadline = runs.deadline_after(lease), leaving = is_leaving and 1 })
    return true
  end
end

-- For a repeated request: the first reply was lost, so nobody has run or renewed these.
-- Returns the ids that are still the caller's, and their records.
function claims.deliver_again(token, ids, lease, policy)
  local kept, records = {}, {}
  for _, id in ipairs(ids) do
    local running = store.running(id)
    if running and running.claim.token == token and outcomes.has_expired(running) then
      claims.settle({ ids = { id }, tokens = { token }, endings = { { verdict = 'hand back' } } }, policy or {})
    elseif claims.extend(running, token, lease) then
      kept[#kept + 1], records[#records + 1] = id, store.complete(running).bytes
    end
  end
  store.commit()
  return kept, records
end

-- Returns the state that follows an ending other than success, and the changes to the message.
local function consequences(message, ending, policy)
  local verdict, state, changes = ending.verdict, PENDING, {}
  local details, edit = record.parts(message), { details = {} }
  edit.details.started = string.format('%d', message.claim.token)
  edit.details.worker = runs.of(message.claim.token).worker or false
  edit.details.progress = ending.progress
  local function fail(text)
    store.counts.failed = store.counts.failed + 1
    changes.attempts, edit.error = message.attempts + 1, text
    edit.details.error_type, edit.details.error_message = ending.error_type or false, ending.error_message or false
  end

  if verdict == 'retry' or verdict == 'postpone' then
    changes.due = queue.now + (ending.delay or 0)
    edit.details.delayed_at, edit.details.shutdowns = string.format('%d', queue.now), false
  end
  if verdict == 'postpone' then -- only failures in a row count
    changes.attempts, changes.crashes, edit.error = 0, 0, ''
    edit.details.error_type, edit.details.error_message = false, false
  elseif verdict == 'retry' or verdict == 'dead' then
    fail(ending.error or '')
    state, changes.is_rejected = verdict == 'retry' and PENDING or policy.given_up, ending.is_rejected
  elseif verdict == 'crashed' then
    changes.crashes = message.crashes + 1
    fail(ending.error .. ' (crash ' .. changes.crashes .. ')')
    state = changes.crashes < policy.crash_limit(message) and PENDING or policy.given_up
  elseif verdict == 'outlasted' then -- free at first, but a run that hangs must not take a slot for ever
    edit.details.shutdowns = (details.shutdowns or 0) + 1
    if edit.details.shutdowns >= MOST_SHUTDOWNS then
      fail(OUTLASTED)
      state = policy.given_up
    end
  end
  if ending.has_lapsed then -- its run may be going still, and succeed
    local lapsed = details.lapsed or {}
    table.insert(lapsed, 1, string.format('%d', message.claim.token))
    lapsed[MOST_LAPSES_KEPT + 1] = nil
    edit.details.lapsed = lapsed
  end
  changes.tail = record.edited(message, edit)
  return state, changes
end

local has_successors

-- Ends a claim, and returns its message's new state. A successor takes the place of any retry.
local function conclude(running, ending, policy)
  if policy.on_end then
    policy.on_end(running, ending)
  end
  if has_successors == nil then
    has_successors = index.first_time(states.SUCCESSOR) < math.huge
  end
  local successor = has_successors and store.load(states.SUCCESSOR, running.id)
  if successor then -- replacing it has overridden its `unique_for`
    running.unique_until = nil
  end
  local token, cancelled = running.claim.token, running.claim.cancelled
  if ending ~= SUCCESS then
    ending.progress = ending.progress or ending.has_lapsed and runs.progress(running) or nil
    runs.report(running, false)
  end
  if cancelled == 0 and not ending.verdict then
    outcomes.finish(running, DONE, ending, token)
  elseif cancelled == 0 then
    local state, changes = consequences(store.complete(running), ending, policy)
    if successor and state == PENDING then
      outcomes.finish(running, states.CANCELLED, ending, token)
    else
      store.move(running, state, changes)
    end
  elseif bit.band(cancelled, states.IS_FINISHED_ELSEWHERE) > 0 then
    store.move(running, GONE)
  else
    local has_failed = ending.verdict == 'retry' or ending.verdict == 'dead' or ending.verdict == 'crashed'
    local is_done = not ending.verdict and bit.band(cancelled, states.IS_ABORTED) == 0
    store.counts.failed = store.counts.failed + (has_failed and 1 or 0)
    outcomes.finish(running, is_done and DONE or states.CANCELLED, ending, token)
  end
  if successor then
    store.move(successor, PENDING)
  end
  return running.state
end

-- Whether this message once had a claim with this token that was taken back.
function claims.has_lapsed(message, token)
  for _, lapsed in ipairs(message and record.parts(message).lapsed or {}) do
    if tonumber(lapsed) == token then
      return true
    end
  end
end

-- Finishes the very message that the run had, in whatever state it is by now. A namesake does not have its token.
local function succeed_late(id, token, running, ending)
  local message = running and store.complete(running) or store.load(PENDING, id)
  if not claims.has_lapsed(message, token) then
    message = store.newest_dead(id, token)
  end
  if not claims.has_lapsed(message, token) then -- a requeue gives it a later birth
    message = store.newest_dead(id)
  end
  if not claims.has_lapsed(message, token) then
    return
  elseif message.state ~= RUNNING then
    outcomes.finish(message, DONE, ending, token)
  elseif message.claim.cancelled == 0 then -- the newer claim keeps its key's slot, so a copy goes on record
    store.mark_claim(message, states.IS_FINISHED_ELSEWHERE)
    local copy = record.decode(id, false, message.bytes)
    outcomes.finish(copy, DONE, ending, token)
  end
end

-- Settles as many of the first runs of an `Ended` (claims.py) as the budget allows.
-- Returns how many, and the places in the list (from 0) of those whose claims had been taken back.
function claims.settle(ended, policy)
  local ids, tokens, endings = ended.ids, ended.tokens, ended.endings or {}
  local late, running_at = {}, store.running_of(ids)
  for i = 1, #ids do
    if queue.budget <= 0 then
      return i - 1, late
    end
    local running, ending = running_at(i), endings[i] or SUCCESS
    if running and running.claim.token == tokens[i] then
      conclude(running, ending, policy)
    else
      late[#late + 1] = i - 1
      if not ending.verdict and not ending.needs_claim then
        succeed_late(ids[i], tokens[i], running, ending)
        if policy.on_late_success then
          policy.on_late_success(ids[i], tokens[i], ending)
        end
      end
    end
  end
  return #ids, late
end

-- Takes back some of the claims that had lapsed by the time `by`, if there is one. Returns a note of each.
-- With `only_pulled`, it leaves those that a worker may yet renew.
function claims.take_back(by, policy, only_pulled)
  if not by then
    return
  end
  local taken = {}
  for _, id in ipairs((index.ids(index.EXPIRY, 50, by))) do
    if queue.budget <= 0 then
      break
    end
    local running = store.running(id)
    if not (only_pulled and runs.of(running.claim.token).is_renewed) then
      local verdict = running.claim.leaving == 1 and not policy.is_shutdown_a_crash and 'outlasted' or 'crashed'
      local state = conclude(running, { verdict = verdict, error = CRASHED, has_lapsed = true }, policy)
      taken[#taken + 1] = { id = id, has_crashed = verdict == 'crashed', runs_again = state == PENDING }
    end
  end
  return taken
end

return claims
