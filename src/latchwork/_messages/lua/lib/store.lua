-- Loading messages, and `move`, which alone writes the records and the index, but for the shortcuts in quick_*.lua.
--
-- The fields of the records: 'm'..id, a pending or running message; 'c'..id, its claim; 's'..id, its successor;
-- 'd'..born..id, a dead message; 'f'..born..id, a finished one; 'u'..id, until when a finished one's id is in use.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/states
--! import _messages/lua/lib/record
--! import _messages/lua/lib/batch
--! import _messages/lua/lib/index
--! import _messages/lua/lib/lines
--! import _messages/lua/lib/runs
--! import _messages/lua/lib/counters
local PENDING, SUCCESSOR, RUNNING, DEAD = states.PENDING, states.SUCCESSOR, states.RUNNING, states.DEAD
local FLAT_PRICE, MOST_MOVES = 1024, 500

local store = { counts = { done = 0, failed = 0, expired = 0 } } -- what this script adds to those meta fields
local soonest = math.huge -- the earliest due time of what this script has made pending
local soonest_expiry = math.huge
local births = {} -- of the messages that have died or finished, for those who wait

local function field(state, id, born)
  if state == PENDING or state == RUNNING or state == SUCCESSOR then
    return (state == SUCCESSOR and 's' or 'm') .. id
  end
  return struct.pack('>c1I7', state == DEAD and 'd' or 'f', born) .. id
end

function store.spend(bytes)
  queue.budget = queue.budget - FLAT_PRICE - bytes
end

-- The message of an id that is known to be in this state, if there is one. A dead or finished one is told by
-- its birth, and any finished state finds the others too.
function store.load(state, id, place, born)
  if batch.ids[id] then
    batch.flush()
  end
  local bytes = redis.call('HGET', queue.records, field(state, id, born))
  if bytes then
    queue.budget = queue.budget - FLAT_PRICE - #bytes
    return born and state ~= DEAD and record.decode_finished(id, bytes) or record.decode(id, state, bytes, place)
  end
end

-- An id's running message, as far as its claim tells.
function store.running(id)
  if batch.ids[id] then
    batch.flush()
  end
  local bytes = redis.call('HGET', queue.records, 'c' .. id)
  return bytes and record.decode_running(id, RUNNING, bytes)
end

-- Reads the claims of many ids with one command. Returns `running` as a function of a place in their list.
function store.running_of(ids)
  local fields = {}
  for i = 1, #ids do
    fields[i] = 'c' .. ids[i]
  end
  batch.flush()
  local found, moved = #ids > 0 and redis.call('HMGET', queue.records, unpack(fields)), batch.ids
  return function(i)
    if batch.ids ~= moved or moved[ids[i]] then -- what was read may be out of date
      return store.running(ids[i])
    end
    return found[i] and record.decode_running(ids[i], RUNNING, found[i])
  end
end

-- Fills in the rest of a message that `running` gave.
function store.complete(running)
  if not running.bytes then
    if batch.ids[running.id] then
      batch.flush()
    end
    record.fill(running, redis.call('HGET', queue.records, 'm' .. running.id))
    store.spend(#running.bytes)
  end
  return running
end

-- Returns an id's pending message or successor, and its running one. Either may be missing.
function store.find(id)
  if batch.ids[id] then
    batch.flush()
  end
  local claim, message, successor = unpack(redis.call('HMGET', queue.records, 'c' .. id, 'm' .. id, 's' .. id))
  local bytes = claim and successor or not claim and message
  if bytes then
    store.spend(#bytes)
  end
  return bytes and record.decode(id, claim and SUCCESSOR or PENDING, bytes),
    claim and record.decode_running(id, RUNNING, claim)
end

-- An id's newest dead message, or the newest that was born by the stamp `by`.
function store.newest_dead(id, by)
  local born = index.newest(index.DEAD_IDS, id, by)
  return born and store.load(DEAD, id, nil, born)
end

-- An id's dead message that was first sent at this time, or with none its newest. Requeueing gave it a later birth.
function store.find_dead(id, sent)
  if not sent then
    return store.newest_dead(id)
  end
  for _, entry in ipairs(index.entries(index.id_lane(index.DEAD_IDS, id), 1000, index.just_after(sent - 2))) do
    local dead = store.load(DEAD, id, nil, (struct.unpack('>I7', entry)))
    if (tonumber(record.parts(dead).sent) or dead.born) == sent then
      return dead
    end
  end
end

-- The message at a position of a lane that lists this state.
function store.at(state, position)
  local _, born, id = index.parse(position)
  return state == PENDING and store.find(id) or store.load(state, id, nil, state ~= RUNNING and born)
end

-- Puts a message, stored or new, into `state`, which may be the one that it is in. A running one needs a `claim`.
-- Any other `changes` to its fields are made here too, as the old values say what has to be taken out of the index.
function store.move(message, state, changes, claim)
  local id, old_state, labels = message.id, message.state, message.labels
  if batch.ids[id] or batch.size >= MOST_MOVES then
    batch.flush()
  end
  if message.rank and not old_state then
    queue.upgrade()
    if message.line and not queue.rules.has_lines then
      lines.open()
    end
  end
  batch.size, batch.ids[id] = batch.size + 1, true

  if old_state then
    local unlisted, deleted = batch.unlisted, batch.deleted
    local size = #unlisted
    unlisted[size + 1], unlisted[size + 2] = index.members(message)
    if labels then
      local by_tag, by_line, by_expiry = index.label_members(message)
      unlisted[#unlisted + 1] = by_tag or nil
      unlisted[#unlisted + 1] = by_line or nil
      unlisted[#unlisted + 1] = by_expiry or nil
    end
    -- The record of a message that starts, or goes on running, stays where it is.
    if state ~= RUNNING and old_state == RUNNING then
      size = #deleted
      deleted[size + 1], deleted[size + 2] = 'm' .. id, 'c' .. id
      local ended, token = runs.ended, message.claim.token
      ended[token] = (ended[token] or 0) + 1
    elseif state ~= RUNNING then
      deleted[#deleted + 1] = field(old_state, id, message.born)
    end
  end

  message.state, message.claim = state, claim
  if changes then
    for name, value in pairs(changes) do
      message[name] = value
    end
    message.place = record.place(message.finished or message.due, message.born)
  end
  if queue.rules.has_lines then
    lines.follow(message, old_state)
  elseif state == PENDING and message.due < soonest then
    soonest = message.due
  end
  if not state then
    return
  end

  local listed, written = batch.listed, batch.written
  local size, first, second = #listed, index.members(message)
  listed[size + 1], listed[size + 2] = '0', first
  if second then
    listed[size + 3], listed[size + 4] = '0', second
  end
  if labels then
    local by_tag, by_line, by_expiry = index.label_members(message)
    if by_tag then
      batch.relist(false, by_tag)
    end
    if by_line then
      size = #listed
      listed[size + 1], listed[size + 2] = '0', by_line
    end
    if by_expiry then
      batch.relist(false, by_expiry)
      soonest_expiry = math.min(soonest_expiry, message.expires)
    end
  end
  size = #written
  if state == RUNNING then
    written[size + 1], written[size + 2] = 'c' .. id, record.encode_running(message)
    size = size + 2
  elseif state ~= PENDING and state ~= SUCCESSOR and queue.rules.retain then
    births[#births + 1] = struct.pack('>I7', message.born)
  end
  if state ~= RUNNING or changes then
    written[size + 1], written[size + 2] = field(state, id, message.born), record.encode(message)
  end
end

-- Changes the `deadline`, `cancelled` or `leaving` of a running message's claim.
function store.amend_claim(running, new)
  local old = running.claim
  store.move(running, RUNNING, nil,
    record.claim(old.token, new.deadline or old.deadline, new.cancelled or old.cancelled, new.leaving or old.leaving))
end

function store.mark_claim(running, bits)
  store.amend_claim(running, { cancelled = bit.bor(running.claim.cancelled, bits) })
end

-- Keeps the id of a message that has succeeded in use. An earlier reservation's chore finds this one, and leaves it.
function store.reserve(id, time, place)
  batch.write('u' .. id, struct.pack('>I7', time) .. place)
  batch.relist(false, index.chore(time, index.FREE_ID) .. id)
end

-- Returns until when an id is reserved, and the due time of the message that reserved it.
function store.reservation(id)
  if batch.ids[id] then
    batch.flush()
  end
  local reserved = redis.call('HGET', queue.records, 'u' .. id)
  if reserved then
    return struct.unpack('>I7I7', reserved)
  end
end

-- Ends the reservation that lasts until this time.
function store.free(id, time)
  if store.reservation(id) == time then
    batch.write('u' .. id, false)
  end
  batch.relist(index.chore(time, index.FREE_ID) .. id, false)
end

-- Tells those who wait of the births of messages that have died or finished; see waiting.py.
function store.announce_finished(packed_births)
  redis.pcall('SPUBLISH', queue.meta .. ':finished', packed_births) -- pcall: an ACL user may have no channels
end

-- Writes all that follows from the moves so far.
function store.commit()
  if next(runs.ended) then
    runs.save()
  end
  if queue.rules.has_lines then
    lines.save()
  end
  batch.flush()
  for name, count in pairs(store.counts) do
    if count > 0 then
      counters.add(name, count)
      store.counts[name] = 0
    end
  end
  if births[1] then
    store.announce_finished(table.concat(births))
    births = {}
  end
end

queue.commit = store.commit

-- Whether this script has given the workers something to do sooner than anything that they know of.
function store.has_news()
  local start = queue.rules.has_lines and lines.soonest() or soonest
  return (start < math.huge and start <= index.next_start())
    or (soonest_expiry < math.huge and soonest_expiry <= index.first_time(index.CHORES))
end

return store
