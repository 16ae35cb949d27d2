#!lua flags=no-writes
-- Tells a worker which of its jobs need a look, and when. Returns a `Polled`; see store.py.
--! import _messages/lua/lib/queue
--! import _messages/lua/lib/reprieve
--! import _cron/lua/lib/fleets
--! import _cron/lua/lib/jobs
--! import _cron/lua/lib/migration
local fleet, me, horizon = queue.arguments()

local is_on_duty, lapse_at = fleets.is_on_duty(fleet, me), queue.stored.rewound and 0 or reprieve.next_look()
local agenda = jobs.agenda(fleet, queue.now + (is_on_duty and horizon or 0))
for _, name in ipairs(is_on_duty and migration.with_old_runs() or {}) do
  table.insert(agenda, { name, 0 })
end
return cmsgpack.pack({
  now = queue.now, is_member = fleets.has(fleet, me), is_on_duty = is_on_duty, agenda = agenda,
  lapse_at = lapse_at < math.huge and lapse_at or nil,
})
