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
local function elect(job)
  local ruling = job.ruling
  for _, definition in ipairs(job.definitions) do
    definition.workers = keep(definition.workers, is_serving)
    -- After an outage the workers come back one by one, and the first must not take over from those still to come.
    local may_rule = (definition.key == job.ruling or not job.ruling) and is_serving or is_settled
    if any(definition.workers, may_rule) then
      ruling = definition.key
    end
  end
  if ruling ~= job.ruling then
    job.ruling, job.cursor = ruling, math.max(job.cursor, now)
  end

  local excess = #job.definitions - MOST_DEFINITIONS
  job.definitions = keep(job.definitions, function(definition)
    if excess <= 0 or #definition.workers > 0 or definition.key == ruling then
      return true
    end
    excess = excess - 1
  end)
  return any(job.definitions, function(definition)
    return definition.key ~= ruling and #definition.workers > 0
  end)
end
