-- Moves the jobs that release 0.1.0 stored, each one once no live process of that release declares it, and never back.
--
-- That release keeps `cursor`, `ruling`, `definitions` (with their `workers`), `runs`, `triggers` and `token` in the
-- job itself, and 'a'..name in the index while it has runs. The history and the pause are the same for both releases.
-- A job that has moved has a `timetable`. Its old cursor is set to the year 2200, so that release fires no more ticks,
-- and the other old fields stay, so that it can still list, pause and trigger the job.
--! import _messages/lua/lib/queue
--! import _cron/lua/lib/fleets
--! import _cron/lua/lib/jobs
--! import _cron/lua/lib/ticks
--! import _cron/lua/lib/timetables
local NEVER, REPRIEVE = 7258118400000000, 5000000
local now = queue.now

local migration = {}

local function without_workers(old, field)
  return { key = old.key, schedule = old.schedule, tz = old.tz, interval = old.interval, [field] = {} }
end

function migration.is_declared_by_old_release(job)
  for _, definition in ipairs(not job.timetable and job.definitions or {}) do
    for _, id in ipairs(definition.workers) do
      if fleets.worker(id).is_serving then
        return true
      end
    end
  end
  return false
end

-- Gives a job, new or old, its timetable if it can have one. Just after an outage, old workers may still come back.
function migration.move(job, definition, me)
  local must_wait = job.definitions and not fleets.worker(me).is_settled or migration.is_declared_by_old_release(job)
  if job.timetable or must_wait then
    return
  end
  local definitions = {}
  for i, old in ipairs(job.definitions or {}) do
    definitions[i] = without_workers(old, 'fleets')
  end
  job.timetable = timetables.new(job.cursor or now, job.ruling, definitions)
  job.cursor, job.ruling, job.definitions = NEVER, definition.key, { without_workers(definition, 'workers') }
  job.runs, job.triggers, job.token = job.runs or {}, {}, job.token or 0
end

local function watch(name, job)
  if (#job.runs > 0) ~= (job.is_watched or false) then
    job.is_watched = #job.runs > 0
    redis.call(unpack(job.is_watched and { 'ZADD', jobs.index, 0, 'a' .. name } or { 'ZREM', jobs.index, 'a' .. name }))
  end
end

-- Turns a moved job's old runs into ticks. One that an old worker is running stays for that worker to end.
function migration.adopt_runs(name, job)
  local kept = {}
  for _, run in ipairs(job.runs) do
    run.doubted = run.owner and not fleets.worker(run.owner).is_alive and (run.doubted or now) or nil
    if run.owner and not (run.doubted and now >= run.doubted + REPRIEVE) then
      kept[#kept + 1] = run
    else
      local tried = { attempts = run.attempt - 1, crashes = run.crashes }
      local tick = ticks.add(name, { due = run.due, is_behind = run.is_behind }, run.ready, tried)
      if run.owner then -- as a claim that has lapsed, which is then taken back like any other
        ticks.start(tick, queue.new_stamp(), 0, run.owner, run.crash_limit)
      end
    end
  end
  job.runs = kept
  watch(name, job)
end

-- The runs that old workers have, each like the body of a running tick.
function migration.running(job)
  local running = {}
  for _, run in ipairs(job.runs) do
    running[#running + 1] = run.owner and { worker = run.owner, started = run.started, is_behind = run.is_behind }
  end
  return running
end

-- An old run has no id of its own.
function migration.run_id(run)
  return string.format('%d@%d', run.due, run.ready or 0)
end

-- Removes an old run that waits. Returns whether there was one with this id.
function migration.cancel(job, id)
  for i, run in ipairs(job.runs) do
    if not run.owner and migration.run_id(run) == id then
      table.remove(job.runs, i)
      return true
    end
  end
end

-- A trigger of a job that has not moved goes where the old workers look.
function migration.trigger(name, job, due)
  table.insert(job.runs, { due = due, ready = math.max(now, due), attempt = 1, crashes = 0 })
  watch(name, job)
end

function migration.with_old_runs()
  return jobs.listed('a', 1000)
end

function migration.forget(name, job)
  job.runs = {}
  watch(name, job)
end

return migration
