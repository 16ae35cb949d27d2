-- Which ticks have been dealt with, and which of the next are to run: the rules that jobs and schedules share.
-- These functions work on any table that has:
--   cursor          the last tick that was dealt with
--   unbroken_since  the time since which no tick has been passed over
--   fired_early     the span of ticks that were issued by a clock that has since been put back
--! import _messages/lua/lib/queue
local LEAST_REWIND = 5000000

local cursors = {}

-- Goes on from this time, and leaves out the ticks until then.
function cursors.skip_to(owner, time)
  owner.cursor = math.max(owner.cursor, time)
  owner.unbroken_since = owner.cursor
end

-- For when all of the ticks have moved by this many microseconds.
function cursors.shift(owner, by)
  local early = owner.fired_early
  owner.cursor, owner.unbroken_since = owner.cursor + by, owner.unbroken_since + by
  owner.fired_early = early and { after = early.after + by, upto = early.upto + by }
end

-- A cursor that lies ahead would stop the ticks until the clock got there again. Returns whether it did.
function cursors.follow_rewind(owner)
  if owner.cursor > queue.now + LEAST_REWIND then
    owner.fired_early = { after = owner.unbroken_since, upto = owner.cursor }
    owner.cursor, owner.unbroken_since = queue.now, queue.now
    return true
  end
end

-- Moves the cursor as a `Plan` (missed.py) says, and returns the ticks to issue.
function cursors.advance(owner, plan)
  owner.cursor = plan.upto
  if plan.missed then
    owner.unbroken_since = plan.missed[2]
  end
  local dues, early = {}, owner.fired_early
  for _, due in ipairs(plan.ticks) do
    dues[#dues + 1] = not (early and due > early.after and due <= early.upto) and due or nil
  end
  return dues
end

-- Whether overlap="skip" drops a tick. Each run has `started`, and may have `ended` and `is_behind`.
-- A run that is behind makes up for missed ticks, which must not cost new ones.
function cursors.falls_into(runs, due)
  for _, run in ipairs(runs) do
    if not run.is_behind and run.started <= due and due <= (run.ended or math.huge) then
      return true
    end
  end
  return false
end

return cursors
