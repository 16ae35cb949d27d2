#!lua
-- Applies outbox rows in order, unless the queue has been given any that the caller does not know of; see applying.py.
-- Stops early after much work.
--
-- Takes the rows' database, the version that the caller knows, the version to leave once all rows are applied, and
-- whether to add to the rows that are remembered instead of forgetting them. Then the database and the version of the
-- request that this one follows in a chain, if any: KEYS[4] is then the records of its queue. Then, for each row, a
-- head and the arguments of its action.
-- Returns whether the queue is in the registry, the version, and whether the request was accepted. Then the outcomes:
-- of the rows that were dealt with if it was, and otherwise of all that are remembered.
--
-- The field 'o'..database of the records has the version, the latest row's time by the database's clock and by this
-- server's, and the outcomes.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/store
--! import _messages/lua/lib/request
--! import _messages/lua/lib/changes
--! import _messages/lua/lib/wake
--! import _schedules/lua/lib/schedules
--! import _schedules/lua/lib/editing
local MEMORY, HEAD, ROW_NAME_SIZE = '>c8i8i8', '>i8i8B', 16
local APPLIED, DUPLICATE, NO_VERSION = 'a', 'd', string.rep('\0', 8)
local arguments = { queue.arguments() }
local FIRST_ROW = 7
local field, known_version, next_version = 'o' .. arguments[1], arguments[2], arguments[3]
local is_adding = arguments[4] == '1'
local earlier_records, earlier_field, earlier_version = KEYS[4], 'o' .. arguments[5], arguments[6]

local memory = redis.call('HGET', queue.records, field) or struct.pack(MEMORY, NO_VERSION, 0, 0)
local version, last_created, last_called, outcomes_at = struct.unpack(MEMORY, memory)
local outcomes = memory:sub(outcomes_at)

-- When the application made the call, by this server's clock. An age is off by the time that it took to get here, which
-- differs from one request to the next. That must not make a later row due before an earlier one with the same delay.
local function time_of_call(created, age)
  local called = queue.now - age
  if created >= last_created then
    called = math.min(queue.now, math.max(called, last_called))
    last_created, last_called = created, called
  end
  return called
end

local function apply(action, called, ...)
  if action == 'send' then
    local id, options, tail = ...
    return changes.send(id, options, tail, called) and APPLIED or DUPLICATE
  elseif action == 'cancel' then
    local id, abort = ...
    changes.cancel(id, abort == '1')
  elseif action == 'schedule' then
    editing.save(..., queue.now - called)
  else
    editing.remove(...)
  end
  return APPLIED
end

local function is_its_turn()
  local earlier = earlier_records and redis.call('HGET', earlier_records, earlier_field)
  return not earlier_records or earlier and struct.unpack(MEMORY, earlier) == earlier_version
end

-- A repeat runs nothing here, so its caller is answered like any other that is out of date. Either way a receipt is
-- written, so the replicas have what the reply tells of before a row is deleted on the strength of it.
local is_accepted, has_new_ticks = false, false
request.once(function()
  if version ~= known_version or not is_its_turn() then
    return 0
  end
  local new, i = {}, FIRST_ROW
  while arguments[i] and (#new == 0 or queue.budget > 0) do
    local head = arguments[i]
    local created, age, count, action_at = struct.unpack(HEAD, head, ROW_NAME_SIZE + 1)
    local outcome = apply(head:sub(action_at), time_of_call(created, age), unpack(arguments, i + 1, i + count))
    new[#new + 1], i = head:sub(1, ROW_NAME_SIZE) .. outcome, i + count + 1
  end
  has_new_ticks = schedules.flush()
  local kept = is_adding and outcomes or ''
  local has_stopped_early = arguments[i] ~= nil
  version = has_stopped_early and struct.pack('>I8', queue.new_stamp()) or next_version
  is_accepted, outcomes = true, table.concat(new)
  redis.call('HSET', queue.records, field, struct.pack(MEMORY, version, last_created, last_called) .. kept .. outcomes)
  return #new
end)
if has_new_ticks or store.has_news() then
  wake.announce_news()
end
return { queue.stored.listed and 1 or 0, version, is_accepted and 1 or 0, outcomes }
