#!lua flags=allow-oom
-- Takes a worker's reports on some jobs: declares them, records finished runs, issues ticks, and starts what may start.
-- For each job it returns all the runs that this worker owns, so a repeat or a lost reply changes nothing.
--! include jobs
--! include runs
--! include definitions
local me, reports = ARGV[2], cmsgpack.unpack(ARGV[3])

if not format then
  redis.call('HSET', jobs, 'format', FORMAT)
  redis.call('ZADD', index, 0, '')
end

local function step(report)
  local name = report.name
  local job, before = load(name)
  if not job and not is_serving(me) then
    return { cursor = now, rules = false, runs = {} }
  elseif not job then
    job = { cursor = now, token = 0, outcomes = 0, definitions = {}, runs = {}, triggers = {} }
    redis.call('ZADD', index, 0, 'j' .. name)
  end

  if is_serving(me) then
    enrol(job, me, report.definition)
  end
  local is_contested, outgoing = elect(job, report)
  settle(job, me, report)

  local takes_work = is_serving(me) and not report.is_stopping
  local rules = takes_work and not outgoing and job.ruling == report.definition.key
  if rules and report.cursor == job.cursor and report.upto <= now then
    job.cursor = report.upto
    if not job.paused then
      issue(job, report)
    end
  end
  if takes_work then
    start(job, me, report)
  end

  local mine = keep(job.runs, function(run)
    return run.owner == me
  end)
  if report.is_stopping and #mine < #job.runs then
    redis.pcall('SPUBLISH', workers, '') -- what waits is now for the others
  end
  watch(name, job, #job.runs > 0 or is_contested)
  -- A repeat writes too: WAIT covers only what was written on its own connection.
  local packed = cmsgpack.pack(job)
  if packed ~= before or #mine > 0 then
    redis.call('HSET', jobs, 'j' .. name, packed)
  end
  return { cursor = job.cursor, rules = rules, look_at = next_look(job), runs = mine, outgoing = outgoing }
end

local replies = {}
for i, report in ipairs(reports) do
  replies[i] = step(report)
  if recorded > 200 then
    break
  end
end
return { now, cmsgpack.pack(replies) }
