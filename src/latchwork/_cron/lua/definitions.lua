-- A job's definitions, in the order in which they were first seen, each with the workers that declare it.
local MOST_DEFINITIONS = 8

local function enrol(job, me, wanted)
  for _, definition in ipairs(job.definitions) do
    if definition.key == wanted.key then
      definition.workers = keep(definition.workers, function(id)
        return id ~= me
      end)
      table.insert(definition.workers, me)
      table.sort(definition.workers) -- so that a report which changes nothing writes nothing
      return
    end
  end
  wanted.workers = { me }
  table.insert(job.definitions, wanted)
end

-- Lets the last definition that has a live worker rule. Returns whether any other has one too.
-- Only a worker can tell which ticks the outgoing one leaves unfired. Until one has, that is returned too, and stays.
local function elect(job, report)
  local ruling, outgoing = job.ruling, nil
  for _, definition in ipairs(job.definitions) do
    definition.workers = keep(definition.workers, is_serving)
    -- After an outage the workers come back one by one, and the first must not take over from those still to come.
    local may_rule = (definition.key == job.ruling or not job.ruling) and is_serving or is_settled
    if any(definition.workers, may_rule) then
      ruling = definition.key
    end
    if definition.key == job.ruling then
      outgoing = definition
    end
  end
  local left = report.left_over
  if ruling == job.ruling then
    outgoing = nil
  elseif not outgoing or (left and left.key == outgoing.key) then
    if left and left.missed and left.cursor == job.cursor and not job.paused then
      record_missed(report.name, job, left.missed)
    end
    job.ruling, job.cursor, outgoing = ruling, math.max(job.cursor, now), nil
  end

  local excess = #job.definitions - MOST_DEFINITIONS
  job.definitions = keep(job.definitions, function(definition)
    if excess <= 0 or #definition.workers > 0 or definition.key == job.ruling then
      return true
    end
    excess = excess - 1
  end)
  return any(job.definitions, function(definition)
    return definition.key ~= job.ruling and #definition.workers > 0
  end), outgoing
end
