-- A job's runs: each waits until `ready`, then has an `owner`, and ends on record.
-- After an outage every worker looks dead. This is their time to show that they are not.
local DOUBT = 5000000
local DIED = 'its worker died, or lost touch with the server, while it was running'
local recorded = 0

local function record(name, job, outcome)
  job.outcomes, recorded = job.outcomes + 1, recorded + 1
  local packed = cmsgpack.pack(outcome)
  redis.call('HSET', jobs, history_field(name, job.outcomes), packed)
  if outcome.started then
    redis.call('HSET', jobs, 'l' .. name, packed)
  end
end

local function record_missed(name, job, range)
  record(name, job, { status = 'missed', due = range[1], last_due = range[2] })
end

-- Records the end of an attempt. Returns whether the run stays, to be tried again.
local function end_attempt(name, job, run, result)
  record(name, job, {
    status = result.status, duration = result.duration, error = result.error,
    due = run.due, attempt = run.attempt, started = run.started,
  })
  run.owner, run.doubted, run.attempt = nil, nil, run.attempt + 1
  run.ready = result.retry_in and now + result.retry_in
  return run.ready
end

-- Ends the runs that this worker has finished, and those whose worker has died.
local function settle(job, me, report)
  local finished = {}
  for _, result in ipairs(report.finished) do
    finished[result.token] = result
  end
  job.runs = keep(job.runs, function(run)
    local result = run.owner == me and finished[run.token]
    if result and result.status == 'handed back' then
      run.owner, run.doubted = nil, nil
    elseif result then
      return end_attempt(report.name, job, run, result)
    elseif not run.owner or run.owner == me or is_alive(run.owner) then
      run.doubted = nil
    elseif not run.doubted then
      run.doubted = now
    elseif now >= run.doubted + DOUBT then
      run.crashes = run.crashes + 1
      local retry_in = run.crashes < run.crash_limit and 0 or nil
      return end_attempt(report.name, job, run, { status = 'crashed', error = DIED, retry_in = retry_in })
    end
    return true
  end)
end

-- Turns the ticks of the report into runs, unless they would overlap.
local function issue(job, report)
  if report.missed then
    record_missed(report.name, job, report.missed)
  end
  -- Making up for missed ticks must not cost new ones, so these join the line.
  local is_behind = #report.ticks > 1 or any(job.runs, function(run)
    return run.is_behind and run.attempt == 1
  end)
  for _, due in ipairs(report.ticks) do
    local overlaps = not report.overlaps and any(job.runs, function(run)
      return run.owner and run.started <= due and not run.doubted and not run.is_behind
    end)
    if overlaps or #job.runs >= MOST_RUNS then
      record(report.name, job, { status = 'skipped', due = due })
    else
      table.insert(job.runs, { due = due, ready = due, attempt = 1, crashes = 0, is_behind = is_behind or nil })
    end
  end
end

local function start(job, me, report)
  local may_start = report.overlaps or not any(job.runs, function(run)
    return run.owner
  end)
  for _, run in ipairs(job.runs) do
    if may_start and not run.owner and run.ready <= now then
      job.token = math.max(now, job.token + 1)
      run.owner, run.token, run.started, run.crash_limit = me, job.token, now, report.crash_limit
      may_start = report.overlaps
    end
  end
end

-- When a run will next need a look, if the time alone decides that.
local function next_look(job)
  local soonest
  for _, run in ipairs(job.runs) do
    local at = run.doubted and run.doubted + DOUBT or not run.owner and run.ready
    if at and at > now then
      soonest = math.min(at, soonest or at)
    end
  end
  return soonest
end
