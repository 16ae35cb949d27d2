-- For a queue that retains outcomes: puts on record the plain successes that quick_runs.lua is about to acknowledge.
-- It writes what outcomes.finish would, in half the time. The bytes are those of record.lua, index.lua and store.lua.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/states
--! import _messages/lua/lib/store
--! import _messages/lua/lib/outcomes
local quick_outcomes = {}

-- Takes an `Ended` (claims.py). Returns false, and has changed nothing, if that would be over the budget.
function quick_outcomes.keep(ended)
  local ids, tokens, budget, written, listed, births = ended.ids, ended.tokens, queue.budget, {}, {}, {}
  local done_lane, token, head = struct.pack('>c1I7', states.DONE, queue.now), nil, nil
  for i = 1, #ids do
    local id, bytes = ids[i], redis.call('HGET', queue.records, 'm' .. ids[i])
    budget = budget - 1024 - #bytes
    if budget <= 0 then
      return false
    elseif tokens[i] ~= token then
      token = tokens[i]
      local outcome = outcomes.encode(states.DONE, {}, token, true)
      head = done_lane .. struct.pack('>I4', #outcome) .. outcome
    end
    local born = bytes:sub(10, 16)
    births[i], written[2 * i - 1], written[2 * i] = born, 'f' .. born .. id, head .. bytes
    listed[4 * i - 3], listed[4 * i - 2] = '0', done_lane .. born .. id
    listed[4 * i - 1], listed[4 * i] = '0', struct.pack('>c1Hc0c7', 'j', #id, id, born)
  end
  queue.budget = budget
  redis.call('HSET', queue.records, unpack(written))
  redis.call('ZADD', queue.index, unpack(listed))
  store.announce_finished(table.concat(births))
  return true
end

return quick_outcomes
