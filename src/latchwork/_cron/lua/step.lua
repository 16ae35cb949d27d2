#!lua flags=allow-oom
-- Takes a worker's reports on some jobs: declares them, records finished runs, issues ticks, and starts what may start.
-- For each job it returns all the runs that this worker owns, so a repeat or a lost reply changes nothing.
--! include jobs
local me, reports = ARGV[2], cmsgpack.unpack(ARGV[3])
local MOST_DEFINITIONS = 8
-- After an outage every worker looks dead. This is their time to show that they are not.
local DOUBT = 2000000
local DIED = 'its worker died, or lost touch with the server, while it was running'

if not format then
  redis.call('HSET', jobs, 'format', FORMAT)
  redis.call('ZADD', index, 0, '')
end
local _, is_serving = worker_state(me)
local recorded = 0

local function record(name, job, outcome)
  job.outcomes, recorded = job.outcomes + 1, recorded + 1
  local packed = cmsgpack.pack(outcome)
  redis.call('HSET', jobs, history_field(name, job.outcomes), packed)
  if outcome.started then
    redis.call('HSET', jobs, 'l' .. name, packed)
  end
end

local function keep(list, is_kept)
  local kept = {}
  for _, item in ipairs(list) do
    if is_kept(item) then
      kept[#kept + 1] = item
    end
  end
  return kept
end

-- Definitions stay in the order in which they were first seen. The last that has a live worker rules.
local function declare(job, report)
  local mine, ruling
  for _, definition in ipairs(job.definitions) do
    definition.workers = keep(definition.workers, function(id)
      return id ~= me and select(2, worker_state(id))
    end)
    mine = definition.key == report.definition.key and definition or mine
  end
  if is_serving then
    if not mine then
      mine = report.definition
      mine.workers = {}
      table.insert(job.definitions, mine)
    end
    table.insert(mine.workers, me)
    table.sort(mine.workers)
  end
  local in_use, excess = 0, #job.definitions - MOST_DEFINITIONS
  job.definitions = keep(job.definitions, function(definition)
    if #definition.workers > 0 then
      ruling, in_use = definition, in_use + 1
      return true
    end
    excess = excess - (definition.key == job.ruling and 0 or 1)
    return excess < 0 or definition.key == job.ruling
  end)
  if ruling and ruling.key ~= job.ruling then
    job.ruling, job.cursor = ruling.key, math.max(job.cursor, now)
  end
  return is_serving and ruling == mine, in_use > 1
end

-- Records the end of an attempt. Returns whether the run stays, to be tried again at `ready`.
local function end_attempt(name, job, run, status, reason, duration, ready)
  record(name, job, {
    status = status, due = run.due, attempt = run.attempt, started = run.started, duration = duration, error = reason,
  })
  run.owner, run.doubted, run.ready, run.attempt = nil, nil, ready, run.attempt + 1
  return ready ~= nil
end

local function settle(name, job, report)
  local finished = {}
  for _, result in ipairs(report.finished or {}) do
    finished[result.token] = result
  end
  job.runs = keep(job.runs, function(run)
    local result = run.owner == me and finished[run.token]
    if result and result.status == 'handed back' then
      run.owner = nil
    elseif result then
      local ready = result.retry_in and now + result.retry_in
      return end_attempt(name, job, run, result.status, result.error, result.duration, ready)
    elseif not run.owner or run.owner == me or worker_state(run.owner) then
      run.doubted = nil
    elseif not run.doubted then
      run.doubted = clock
    elseif clock >= run.doubted + DOUBT then
      run.crashes = run.crashes + 1
      return end_attempt(name, job, run, 'crashed', DIED, nil, run.crashes < run.crash_limit and now or nil)
    end
    return true
  end)
end

local function count_running(job, even_doubted)
  return #keep(job.runs, function(run)
    return run.owner and (even_doubted or not run.doubted)
  end)
end

local function issue(name, job, report)
  job.cursor = report.upto
  if job.paused then
    return
  end
  if report.missed then
    record(name, job, { status = 'missed', due = report.missed[1], last_due = report.missed[2] })
  end
  local is_busy = not report.overlaps and count_running(job, false) > 0
  for _, due in ipairs(report.ticks or {}) do
    if is_busy or #job.runs >= MOST_RUNS then
      record(name, job, { status = 'skipped', due = due })
    else
      table.insert(job.runs, { due = due, ready = due, attempt = 1, crashes = 0 })
    end
  end
end

local function start(job, report)
  local may_start = report.overlaps or count_running(job, true) == 0
  for _, run in ipairs(job.runs) do
    if may_start and not run.owner and run.ready <= now then
      job.token = math.max(now, job.token + 1)
      run.owner, run.token, run.started, run.crash_limit = me, job.token, now, report.crash_limit
      may_start = report.overlaps
    end
  end
end

local function step(report)
  local name = report.name
  local job, before = load(name)
  if not job and not is_serving then
    return { cursor = now, rules = false, runs = {} }
  elseif not job then
    job = { cursor = now, token = 0, outcomes = 0, definitions = {}, runs = {}, triggers = {} }
    redis.call('ZADD', index, 0, 'j' .. name)
  end
  local rules, is_contested = declare(job, report)
  settle(name, job, report)
  if rules and report.upto and report.cursor == job.cursor and report.upto <= now and not report.is_stopping then
    issue(name, job, report)
  end
  if is_serving and not report.is_stopping then
    start(job, report)
  end

  local mine, look_at, is_waiting = {}, nil, false
  for _, run in ipairs(job.runs) do
    if run.owner == me then
      mine[#mine + 1] = run
    end
    local at = run.doubted and run.doubted + DOUBT + now - clock or not run.owner and run.ready > now and run.ready
    look_at = at and math.min(at, look_at or at) or look_at
    is_waiting = is_waiting or not run.owner
  end

  local was_watched = job.is_watched
  job.is_watched = #job.runs > 0 or is_contested
  if job.is_watched ~= was_watched then
    if job.is_watched then
      redis.call('ZADD', index, 0, 'a' .. name)
    else
      redis.call('ZREM', index, 'a' .. name)
    end
  end
  -- A repeat writes too: WAIT covers only what was written on its own connection.
  local packed = cmsgpack.pack(job)
  if packed ~= before or #mine > 0 then
    redis.call('HSET', jobs, 'j' .. name, packed)
  end
  if is_waiting and report.is_stopping then
    redis.pcall('SPUBLISH', workers, '')
  end
  return { cursor = job.cursor, rules = rules, look_at = look_at, runs = mine }
end

local replies = {}
for i, report in ipairs(reports) do
  replies[i] = step(report)
  if recorded > 200 then
    break
  end
end
return { now, cmsgpack.pack(replies) }
