-- Who runs a message, and how far it has got. Release 0.1.0 reads neither of these fields of the records:
--   'w'..token  for the claims that one request made: how many are left, whether they are renewed, and their worker
--   'g'..id     the token and the progress of a run that has reported any
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/batch
local RUNS, PROGRESS = '>HBs', '>I7'

local runs = { ended = {} } -- by token, how many claims this script has ended
local known = {}

local function field(token)
  return struct.pack('>c1I7', 'w', token)
end

function runs.deadline_after(lease)
  return queue.now + math.floor(lease * 1000000)
end

function runs.begin(token, count, worker, is_renewed)
  batch.write(field(token), struct.pack(RUNS, count, is_renewed and 1 or 0, worker))
end

-- Empty for ticks, and for the claims of release 0.1.0.
function runs.of(token)
  if not known[token] then
    local packed, count, is_renewed, worker = redis.call('HGET', queue.records, field(token)), nil, nil, nil
    if packed then
      count, is_renewed, worker = struct.unpack(RUNS, packed)
    end
    known[token] = { count = count, is_renewed = is_renewed == 1, worker = worker }
  end
  return known[token]
end

function runs.save()
  for token, ended in pairs(runs.ended) do
    local left = runs.of(token)
    if left.count and left.count > ended then
      runs.begin(token, left.count - ended, left.worker, left.is_renewed)
    elseif left.count then
      batch.write(field(token), false)
    end
  end
  runs.ended, known = {}, {}
end

function runs.report(running, progress)
  batch.write('g' .. running.id, progress and struct.pack(PROGRESS, running.claim.token) .. progress)
end

function runs.progress(running)
  local reported = redis.call('HGET', queue.records, 'g' .. running.id)
  return reported and struct.unpack(PROGRESS, reported) == running.claim.token and reported:sub(8) or nil
end

-- For a `_Run` of core.py.
function runs.describe(running)
  local token = running.claim.token
  return cmsgpack.pack({ started = token, worker = runs.of(token).worker, progress = runs.progress(running) })
end

return runs
