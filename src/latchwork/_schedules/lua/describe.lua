#!lua flags=no-writes
-- Returns the time and some schedules, as snapshots.py reads them: 'one', that of an id; or the next after an id of
-- 'all', the 'broken' or those with a 'tag', going 'on' or 'back'.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/record
--! import _messages/lua/lib/index
--! import _schedules/lua/lib/agenda
--! import _schedules/lua/lib/schedules
--! import _schedules/lua/lib/ticks
local which, id, tag, direction = queue.arguments()
local PAGE = 100
local PAST_ALL_IDS = '\255' -- no UTF-8 text has this byte

local lane = which == 'tag' and schedules.tag_lane(tag) or which == 'broken' and agenda.BROKEN or agenda.ALL
local ids
if which == 'one' then
  ids = { id }
elseif direction == 'back' then
  ids = index.entries_before(lane, PAGE, id ~= '' and id or PAST_ALL_IDS, '')
else
  ids = index.entries(lane, PAGE, id)
end

local found = {}
for _, listed in ipairs(ids) do
  local one = queue.budget > 0 and schedules.load(listed)
  if one then
    found[#found + 1] = {
      one.id, one.cursor, one.terms, one.anchor or 0, one.offset, record.encode(record.new('', 0, 0, one.tail, 0)),
      one.paused and 1 or 0, ticks.count_running(one), one.trouble or '',
      one.last_run and { schedules.decode_run(one.last_run) } or {},
    }
  end
end
return { queue.now, found }
