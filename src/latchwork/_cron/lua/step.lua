#!lua flags=allow-oom
-- Settles a worker's finished runs and takes back lapsed ones. Then, for each job that it reports on, declares the
-- job, issues its ticks and starts what may start. Takes a `Step`, and returns a `Stepped` and the claimed ticks.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/states
--! import _messages/lua/lib/record
--! import _messages/lua/lib/store
--! import _messages/lua/lib/request
--! import _messages/lua/lib/reprieve
--! import _messages/lua/lib/claims
--! import _messages/lua/lib/rewind
--! import _cron/lua/lib/cursors
--! import _cron/lua/lib/fleets
--! import _cron/lua/lib/jobs
--! import _cron/lua/lib/ticks
--! import _cron/lua/lib/timetables
--! import _cron/lua/lib/migration
local asked = cmsgpack.unpack((queue.arguments()))
local me, now = asked.worker, queue.now
local STATUS = { retry = 'failed', dead = 'failed', crashed = 'crashed' }
local UNSETTLED_LOOK = 1000000

-- The jobs that this script has loaded, and saves at its end.
local loaded = {}
local records = {} -- of the ticks that the worker is to run

local function load(name)
  loaded[name] = loaded[name] or jobs.load(name) or nil
  return loaded[name]
end

local function run_name(id, token)
  return string.format('%d', token) .. id
end

local policy = { given_up = states.GONE, is_shutdown_a_crash = true }

function policy.crash_limit(tick)
  return ticks.body(tick).crash_limit
end

function policy.on_end(tick, ending)
  local job, body = load(tick.tag), ticks.body(store.complete(tick))
  if job and ending.verdict ~= 'hand back' then
    jobs.record(tick.tag, job, {
      status = STATUS[ending.verdict] or 'done', due = body.due, attempt = tick.attempts + 1, started = body.started,
      duration = ending.duration, run = ending.has_lapsed and run_name(tick.id, tick.claim.token),
      error = ending.error, error_type = ending.error_type, error_message = ending.error_message,
    })
  end
end

function policy.on_late_success(id, token, ending)
  local name = ticks.job_of(id)
  if load(name) then
    jobs.acquit(name, load(name), run_name(id, token), ending.duration)
  end
end

local function record_missed(name, job, range)
  if range and not job.paused then
    jobs.record(name, job, { status = 'missed', due = range[1], last_due = range[2] })
  end
end

-- Makes a message of each tick, unless it falls into a run.
local function issue(name, job, dues, overlaps)
  -- Making up for missed ticks must not cost new ones, so these join the line.
  local is_behind, running, going = #dues > 1, migration.running(job), {}
  local waiting_ticks, running_ticks = ticks.all(name, states.PENDING), ticks.all(name, states.RUNNING)
  for _, list in ipairs({ waiting_ticks, running_ticks }) do
    for _, tick in ipairs(list) do
      local body = ticks.body(tick)
      is_behind = is_behind or (body.is_behind and tick.attempts == 0)
      running[#running + 1] = list == running_ticks and body or nil
    end
  end
  for _, run in ipairs(overlaps and {} or running) do
    going[#going + 1] = fleets.worker(run.worker).is_alive and run or nil
  end
  local room = ticks.MOST - #waiting_ticks - #running_ticks
  for _, due in ipairs(dues) do
    if cursors.falls_into(going, due) or room <= 0 then
      jobs.record(name, job, { status = 'skipped', due = due })
    else
      ticks.add(name, { due = due, is_behind = is_behind or nil }, due)
      room = room - 1
    end
  end
end

local function next_start(name, job)
  local overlaps = job.timetable.overlaps
  return (overlaps or #job.runs == 0) and ticks.next_start(name, overlaps) or math.huge
end

local function follow(report, outcome)
  local name, is_serving = report.name, fleets.worker(me).is_serving
  loaded[name] = load(name) or is_serving and jobs.create(name) or nil
  local job = loaded[name]
  if job and is_serving then
    migration.move(job, report.definition, me)
  end
  local timetable = job and job.timetable
  if not timetable then
    return { is_unsettled = true }
  end
  migration.adopt_runs(name, job)
  if cursors.follow_rewind(timetable) then
    timetable.next_tick = now
  end
  if is_serving then
    timetables.enrol(timetable, report.definition, asked.fleet)
  end
  local outgoing, left_unfired = timetables.elect(timetable, report.left_over)
  record_missed(name, job, left_unfired)

  local takes_work = is_serving and not asked.is_stopping
  local rules = takes_work and not outgoing and timetable.ruling == report.definition.key
  local dues = rules and timetables.advance(timetable, report, job.paused)
  if dues then
    record_missed(name, job, report.missed)
    issue(name, job, dues, report.overlaps)
  end
  timetable.overlaps = report.overlaps
  if takes_work and next_start(name, job) <= now then
    for _, tick in ipairs(ticks.due(name, report.overlaps and ticks.MOST or 1)) do
      ticks.start(tick, outcome.token, asked.lease, me, report.crash_limit)
      table.insert(records, record.encode(tick))
      table.insert(outcome.ids, tick.id)
    end
  end
  return { cursor = timetable.cursor, rules = rules, outgoing = outgoing }
end

-- Saves a job, and adds to its standing when it next needs a look, apart from its ticks.
local function save(name, job, standing)
  local serving, is_contested = timetables.serving_fleets(job.timetable)
  local start_at = next_start(name, job)
  if start_at <= now and (asked.is_stopping or not standing.cursor) then
    fleets.wake_all() -- it is for another worker to start
  end
  standing.is_unsettled = is_contested or #job.runs > 0
  standing.start_at = start_at < math.huge and start_at or nil
  local look_at = math.min(start_at, standing.is_unsettled and now + UNSETTLED_LOOK or math.huge)
  jobs.set_agenda(name, job.timetable, serving, math.min(look_at, job.timetable.next_tick or math.huge))
  jobs.save(name, job)
end

fleets.may_write = true
local reply, is_repeat = request.once(function()
  local outcome, by_name = { token = queue.new_stamp(), ids = {}, standings = {} }, {}
  jobs.create_keys()
  outcome.has_joined = fleets.worker(me).is_serving and fleets.join(asked.fleet, me)
  outcome.is_on_duty = fleets.is_on_duty(asked.fleet, me)
  outcome.settled, outcome.late = claims.settle(asked.ended, policy)
  outcome.rewound_by = rewind.repair()
  outcome.taken_back = claims.take_back(reprieve.lapsed_by(asked.reprieve, fleets.channel), policy)
  for i, report in ipairs(asked.reports) do
    if queue.budget <= 0 then
      break
    end
    outcome.standings[i] = follow(report, outcome)
    by_name[report.name] = outcome.standings[i]
  end
  for name, job in pairs(loaded) do
    if job.timetable then
      save(name, job, by_name[name] or {})
    end
  end
  return outcome
end)
if is_repeat then
  reply.ids, records = claims.deliver_again(reply.token, reply.ids, asked.lease)
end
reply.now = now
return { cmsgpack.pack(reply), records }
