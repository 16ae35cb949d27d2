#!lua flags=allow-oom
-- Pauses, resumes, triggers or forgets a job.
--! include jobs
local action, name, request, due = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])

local job = load(name)
if not job then
  return 'unknown'
end

if action == 'forget' then
  if is_declared(job) then
    return 'declared'
  end
  for n = 1, math.min(job.outcomes, HISTORY) do
    redis.call('HDEL', jobs, history_field(name, n))
  end
  redis.call('HDEL', jobs, 'j' .. name, 'l' .. name)
  redis.call('ZREM', index, 'j' .. name, 'a' .. name)
  return 'done'
end

if action == 'pause' then
  job.paused = true
elseif action == 'resume' and job.paused then
  job.paused, job.cursor = nil, math.max(job.cursor, now)
elseif action == 'trigger' then
  -- The requests of the last 15 s are kept, to recognise a repeat.
  local recent, is_repeat = {}, false
  for _, trigger in ipairs(job.triggers) do
    is_repeat = is_repeat or trigger.request == request
    if trigger.at > clock - 15000000 then
      recent[#recent + 1] = trigger
    end
  end
  if not is_repeat then
    if #job.runs >= MOST_RUNS or #recent >= MOST_RUNS then
      return 'full'
    end
    recent[#recent + 1] = { request = request, at = clock }
    table.insert(job.runs, { due = due or now, ready = math.max(now, due or now), attempt = 1, crashes = 0 })
    job.triggers, job.is_watched = recent, true
    redis.call('ZADD', index, 0, 'a' .. name)
    redis.pcall('SPUBLISH', workers, '')
  end
end
redis.call('HSET', jobs, 'j' .. name, cmsgpack.pack(job))
return 'done'
