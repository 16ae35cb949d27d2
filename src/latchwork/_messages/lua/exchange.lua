#!lua flags=allow-oom
-- Settles a worker's finished runs, takes back lapsed claims, and claims what is due.
-- Takes an `Exchange`, and returns an `Exchanged` and the claimed messages' records; see exchange.py.
-- Modules are set up only where they are imported, and that takes time. So the commonest cases return early.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/request
--! import _messages/lua/lib/quick_runs
local asked = cmsgpack.unpack((queue.arguments()))
local terms, now = asked.terms, queue.now
local WHOLE_ROOM = 256

local reply, is_repeat, records = nil, nil, {}

-- While a backlog drains, the caller is back as soon as it has room. Unless a crowd waits, nobody needs to know more.
local function is_draining()
  return #reply.ids == asked.limit and not queue.stored.announced
end

local successes = quick_runs.are_enough_for(asked) and quick_runs.read_successes(asked.ended)
if successes then
  reply, is_repeat = request.once(function()
    return quick_runs.exchange(asked, successes, records)
  end)
  if not is_repeat and is_draining() then
    return { cmsgpack.pack(reply), records }
  end
end

--! import _messages/lua/lib/wake
if successes and not is_repeat then
  wake.advise(reply, terms, 0, false)
  return { cmsgpack.pack(reply), records }
end

--! import _messages/lua/lib/states
--! import _messages/lua/lib/index
--! import _messages/lua/lib/lines
--! import _messages/lua/lib/store
--! import _messages/lua/lib/runs
--! import _messages/lua/lib/outcomes
--! import _messages/lua/lib/reprieve
--! import _messages/lua/lib/claims
--! import _schedules/lua/lib/agenda
local policy = {
  given_up = states.DEAD,
  crash_limit = function()
    return terms.crash_limit
  end,
}
if queue.stored.schedules then
  --! import _schedules/lua/lib/tick_runs
  tick_runs.extend(policy)
end

-- When the rate next lets a message through. It saves up `slack` at most, which keeps the flow smooth.
local rate_at = 0
if terms.interval then
  local last_start = queue.stored.rate and struct.unpack('>d', queue.stored.rate)
  local is_credible = last_start and last_start <= now + 1000000 -- or else the clock has been put back
  rate_at = math.max(is_credible and last_start + terms.interval or 0, now - terms.slack)
end

-- A suspect takes a share of its process's room, which grows with its crashes until it runs beside no other suspect.
-- So the next crashes tell a poison from its neighbours. exchange.py has the same rule.
local function share_of(message)
  local share = math.min(WHOLE_ROOM, 4 ^ (message.crashes - index.SUSPECT_AFTER))
  return message.crashes >= terms.alone_from and WHOLE_ROOM or share
end

local ids, room, claim = {}, asked.suspect_room, nil

local function has_no_lines_or_schedules()
  return not (queue.rules.has_lines or queue.stored.schedules)
end

-- Returns true if the message has started, false if it was put aside instead, and nil if there is no room for it.
local function start(id, place, is_suspect)
  local message = queue.budget > 0 and (room > 0 or not is_suspect) and store.load(states.PENDING, id, place)
  if not message or (is_suspect and share_of(message) > room) then
    return nil
  elseif message.expires and outcomes.has_expired(message) then
    outcomes.finish(message, states.EXPIRED)
    return false
  elseif policy.admit and not policy.admit(message) then
    return false
  end
  room = is_suspect and room - share_of(message) or room
  store.move(message, states.RUNNING, nil, claim)
  local count = #ids + 1
  ids[count], records[count] = id, message.bytes
  return true
end

local function start_from(lane, limit)
  local due, places = index.ids(lane, limit - #ids, now)
  for i = 1, #due do
    if start(due[i], places[i], lane == index.SUSPECT) == nil then
      return
    end
  end
end

local function claim_due(token)
  local limit = asked.limit
  if terms.interval then
    limit = math.min(limit, math.floor((now - rate_at) / terms.interval) + 1)
  end
  if limit <= 0 or queue.stored.paused then
    return
  end
  claim = claims.new(token, terms.lease)
  if queue.rules.has_lines then
    --! import _messages/lua/lib/turns
    lines.save()
    turns.serve(limit, room > 0, start)
  else
    if room > 0 then
      start_from(index.SUSPECT, limit)
    end
    if not (has_no_lines_or_schedules() and quick_runs.claim(limit, token, terms.lease, ids, records)) then
      start_from(index.READY, limit)
    end
  end
  if #ids > 0 then
    runs.begin(token, #ids, asked.worker, terms.is_renewed)
  end
  if terms.interval and #ids > 0 then
    rate_at = rate_at + #ids * terms.interval
    -- The last start, not the next, so that a new rate applies at once.
    redis.call('HSET', queue.meta, 'rate', struct.pack('>d', rate_at - terms.interval))
  end
end

local function declare(token)
  if asked.rules or queue.rules.since then
    --! import _messages/lua/lib/rules
    rules.follow(asked.rules or {}, asked.since == 0 and token or asked.since)
  end
  if asked.since == 0 then -- `wait` can now tell whether the queue retains outcomes
    redis.call('HSET', queue.meta, 'served', '1')
    store.announce_finished('')
  end
end

local function tidy(outcome)
  if asked.limit > 0 and queue.stored.rewound then
    --! import _messages/lua/lib/rewind
    outcome.rewound_by = rewind.repair()
  end
  if asked.limit > 0 then
    -- Nobody renews the claims of `receive`, so it need not give them a reprieve.
    local pulled = not terms.is_renewed and claims.take_back(now, policy, true)
    outcome.taken_back = claims.take_back(reprieve.lapsed_by(terms.reprieve, queue.meta), policy) or pulled or nil
  end
  if queue.rules.since or queue.stored.format == queue.LATEST_FORMAT then
    --! import _messages/lua/lib/chores
    chores.run()
  end
end

local function settle(ended)
  local is_plain = #ended.ids > 0 and has_no_lines_or_schedules() and index.first_time(states.SUCCESSOR) == math.huge
  local plain_successes = is_plain and quick_runs.read_successes(ended)
  if plain_successes and queue.rules.retain then
    --! import _messages/lua/lib/quick_outcomes
    plain_successes = quick_outcomes.keep(ended) and plain_successes
  end
  if not plain_successes then
    return claims.settle(ended, policy)
  end
  quick_runs.acknowledge(plain_successes)
  return #ended.ids, {}
end

reply, is_repeat = request.once(function()
  local outcome = { token = queue.new_stamp(), ids = ids }
  declare(outcome.token)
  outcome.settled, outcome.late = settle(asked.ended)
  tidy(outcome)
  claim_due(outcome.token)
  return outcome, terms.hears_notices and #ids < asked.limit
end)
if is_repeat then
  reply.ids, records = claims.deliver_again(reply.token, reply.ids, terms.lease, policy)
end

local has_news = store.has_news() or queue.rules.review and asked.limit == 0
if queue.stored.schedules then
  has_news = policy.commit(reply.rewound_by) or has_news
  reply.schedules_in = wake.seconds_until(agenda.next_look())
end
if is_draining() and not has_news then
  reply.suspect_in = wake.seconds_until(math.max(index.next_start(true), rate_at))
else
  wake.advise(reply, terms, rate_at, has_news)
end
return { cmsgpack.pack(reply), records }
