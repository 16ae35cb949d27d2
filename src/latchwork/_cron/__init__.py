"""Cron: each tick once, across every process that declares the job.

A job's cursor is the last tick that was dealt with. Every process wakes for the next, and in `step.lua` the first to
move the cursor gets the run. A run is waiting, then owned by a worker, then on record; it waits again for a retry, or
when its worker has died (`runs.lua`). `definitions.lua` decides whose schedule rules when processes disagree, and
`control.lua` pauses, resumes, triggers and forgets.
"""
