-- Shortcuts for draining a queue that has no lines or schedules: claiming messages that have no labels, and
-- acknowledging their plain successes. They write what store.move would, without the modules behind that, whose
-- setting up takes as long as several messages do. The lanes are those of index.lua.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/batch
--! import _messages/lua/lib/runs
--! import _messages/lua/lib/counters
local CLAIM_HEAD, UNLABELLED_CLAIM_SIZE = '>I7c7B', 30 -- of its token, deadline and `cancelled`; see record.lua
local call, sub, unpack_bytes = redis.call, string.sub, struct.unpack -- globals are slower to reach in a loop

local quick_runs = {}

local function is_empty(from, to)
  return not call('ZRANGE', queue.index, from, to, 'BYLEX', 'LIMIT', '0', '1')[1]
end

local function up_to_now(lane)
  return '(' .. lane .. struct.pack('>I7', queue.now + 1)
end

-- Whether an `Exchange` has nothing to heed but the ready messages: the queue has no rules, rate or pause, nothing to
-- repair or take back, and no suspects, tags or successors, whose lanes are all between 's' and 'x'.
function quick_runs.are_enough_for(asked)
  local stored = queue.stored
  local has_limits = asked.rules or queue.rules.since or asked.terms.interval or stored.paused
  return stored.format == queue.FORMAT and asked.since ~= 0 and not (has_limits or stored.rewound or stored.grace)
    and is_empty('(s', '(x') and is_empty('(e', up_to_now('e'))
end

-- Returns the fields and members that acknowledging all of an `Ended` (claims.py) removes, unless one of its runs needs
-- more than that. The caller must know that none has a successor.
function quick_runs.read_successes(ended)
  local ids, tokens, count, fields, members = ended.ids, ended.tokens, #ended.ids, {}, {}
  if ended.endings then
    return nil
  end
  for i = 1, count do
    fields[i] = 'c' .. ids[i]
  end
  local claims, last_head, token, expiry_lane = count > 0 and call('HMGET', queue.records, unpack(fields))
  for i = 1, count do
    local id, claim = ids[i], claims[i]
    if not claim or #claim ~= UNLABELLED_CLAIM_SIZE then
      return nil
    end
    local head, place = unpack_bytes('c16c14', claim)
    if head ~= last_head then -- those that were claimed together share it
      local own_token, deadline, cancelled = unpack_bytes(CLAIM_HEAD, head)
      last_head, token, expiry_lane = head, cancelled == 0 and own_token, 'e' .. deadline
    end
    if token ~= tokens[i] then
      return nil
    end
    fields[count + i], members[2 * i - 1], members[2 * i] = 'm' .. id, 'r' .. place .. id, expiry_lane .. id
  end
  return { tokens = tokens, fields = fields, members = members }
end

function quick_runs.acknowledge(successes)
  local tokens, ended = successes.tokens, runs.ended
  if #tokens > 0 then
    call('HDEL', queue.records, unpack(successes.fields))
    call('ZREM', queue.index, unpack(successes.members))
    for i = 1, #tokens do
      ended[tokens[i]] = (ended[tokens[i]] or 0) + 1
    end
    counters.add('done', #tokens)
  end
end

-- Claims ready messages until `ids` has `limit`, and adds them to that and to `records`.
-- Returns false if it has stopped at one that has labels.
function quick_runs.claim(limit, token, lease, ids, records)
  batch.flush()
  local due = call('ZRANGE', queue.index, '(p', up_to_now('p'), 'BYLEX', 'LIMIT', '0', limit - #ids)
  local deadline = runs.deadline_after(lease)
  local head, expiry_lane = struct.pack('>I7I7BB', token, deadline, 0, 0), struct.pack('>c1I7', 'e', deadline)
  local written, listed, before, count, budget, key = {}, {}, #ids, 0, queue.budget, queue.records
  for i = 1, #due do
    local place, id = sub(due[i], 2, 15), sub(due[i], 16)
    local bytes = budget > 0 and call('HGET', key, 'm' .. id)
    if not bytes or sub(bytes, 22, 23) ~= '\0\0' then -- the length of its labels
      break
    end
    count, budget = i, budget - 1024 - #bytes
    ids[before + i], records[before + i] = id, bytes
    written[2 * i - 1] = 'c' .. id
    written[2 * i] = head .. place
    listed[4 * i - 3] = '0'
    listed[4 * i - 2] = 'r' .. place .. id
    listed[4 * i - 1] = '0'
    listed[4 * i] = expiry_lane .. id
  end
  queue.budget = budget
  if count > 0 then
    call('HSET', key, unpack(written))
    call('ZREM', queue.index, unpack(due, 1, count))
    call('ZADD', queue.index, unpack(listed))
  end
  return count == #due or budget <= 0
end

-- Does all of an `Exchange` that they are enough for, given its successes. Returns as a change of request.lua must.
function quick_runs.exchange(asked, successes, records)
  local terms, token, ids = asked.terms, queue.new_stamp(), {}
  quick_runs.acknowledge(successes)
  if asked.limit > 0 then
    quick_runs.claim(asked.limit, token, terms.lease, ids, records)
  end
  if #ids > 0 then
    runs.begin(token, #ids, asked.worker, terms.is_renewed)
  end
  runs.save()
  batch.flush()
  local outcome = { token = token, ids = ids, settled = #successes.tokens, late = {} }
  return outcome, terms.hears_notices and #ids < asked.limit
end

return quick_runs
