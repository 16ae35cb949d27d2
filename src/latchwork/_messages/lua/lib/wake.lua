-- Tells idle workers when to look for work.
--
-- While they are few, an empty message on the queue's channel makes all of them look. In a crowd that would cost a
-- script for each, so the message is a notice: "<microseconds to wait> <size of the crowd> <names>". The workers that
-- it names look on time. The others stand in a little later, one after another, unless the next notice comes first.
-- So a named worker that is dead delays a message by a moment, and no more. lookout.py has the workers' side.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/states
--! import _messages/lua/lib/index
--! import _messages/lua/lib/request
--! import _messages/lua/lib/reprieve
--! import _schedules/lua/lib/agenda
local FEW, SAMPLE, SECOND = 4, 32, 1000000

local wake = {}

function wake.publish(notice)
  redis.pcall('SPUBLISH', queue.meta, notice) -- pcall: an ACL user may have no channels
end

function wake.seconds_until(time)
  return math.max(0, time - queue.now) / SECOND
end

local function idle_workers()
  local sample, idle = redis.call('HRANDFIELD', queue.meta, SAMPLE, 'WITHVALUES'), {}
  for i = 1, #sample, 2 do
    idle[#idle + 1] = request.idle_worker(sample[i], sample[i + 1])
  end
  return idle
end

-- When chores.lua next has work. Outcomes are left for a second, to be trimmed together.
local function next_chore()
  local time = queue.stored.format == queue.LATEST_FORMAT and index.first_time(index.CHORES) or math.huge
  for _, state in ipairs(queue.rules.since and { states.DONE, states.EXPIRED, states.CANCELLED } or {}) do
    time = math.min(time, index.first_time(state) + (queue.rules.retain or 0) + SECOND)
  end
  return queue.rules.review and 0 or time
end

-- Returns when a ready message can next start or something needs a look, and when a suspect can next start.
function wake.next_work(not_before)
  local ready, suspect = math.huge, math.huge
  if not queue.stored.paused then
    ready, suspect = index.next_start(), index.next_start(true)
  end
  local look = queue.stored.rewound and 0 or math.min(reprieve.next_look(), next_chore(), agenda.next_look())
  return math.min(math.max(ready, not_before), look), math.max(suspect, not_before)
end

-- How many messages could start by this time, at most.
local function count_ready(by)
  local count = index.count(index.READY, by) + (queue.rules.has_lines and index.count(index.IN_LINE, by) or 0)
  local per_key = queue.rules.key_interval and 1 or queue.rules.per_key
  return per_key and math.min(count, per_key * index.count(index.TURNS)) or count
end

-- Far-off work is announced for a second earlier, and with no names: by then other workers will be idle.
local function crowd_looks_at(time)
  return time - queue.now > 2 * SECOND and math.min(time, queue.now + 3600 * SECOND) - SECOND or time
end

-- Announces the next work, which is at the time `at`, if that tells anybody anything. Returns the size of the crowd.
function wake.announce(at, is_news, is_rated)
  local idle = idle_workers()
  if #idle <= FEW then
    if is_news then
      wake.publish('')
    end
    return 0
  end
  local look_at, names = crowd_looks_at(at), {}
  local wait, crowd = math.max(0, look_at - queue.now), #idle
  if look_at == at then -- one worker for each message, and one to spare
    local wanted = 1 + (is_rated and 1 or math.max(1, count_ready(math.max(at, queue.now))))
    for i = 1, wanted < #idle and wanted or 0 do
      names[i] = idle[(queue.clock + i) % #idle + 1]
    end
    if #names == 0 then -- no crowd to wait for: everybody looks on time
      look_at, crowd = 0, 0
    end
  end
  local announced = tonumber(queue.stored.announced) or -1
  local is_known = announced == look_at or (announced > queue.now + 2 * SECOND and announced < look_at)
  if is_news or not is_known then
    redis.call('HSET', queue.meta, 'announced', look_at)
    wake.publish(string.format('%d %d %s', wait, crowd, table.concat(names, ' ')))
  end
  return crowd
end

-- Ends an exchange: tells its caller, in the `reply`, and the other workers when to look next.
function wake.advise(reply, terms, rate_at, is_news)
  local ready_at, suspect_at = wake.next_work(math.ceil(rate_at))
  reply.crowd = wake.announce(math.min(ready_at, suspect_at), is_news, terms.interval)
  reply.ready_in = wake.seconds_until(reply.crowd > 0 and terms.hears_notices and crowd_looks_at(ready_at) or ready_at)
  reply.suspect_in = wake.seconds_until(suspect_at)
end

-- For the scripts that are not a worker's, and so do not know the queue's rate.
function wake.announce_news()
  wake.announce(math.min(wake.next_work(0)), true, queue.stored.rate)
end

return wake
