"""What exists, for those who ask: the names of the queues, and the workers that are alive.

A worker is serving, then leaving, then gone. `beat.lua` keeps it alive, and one that stops beating is gone at its
deadline. Cron reads these records to tell who declares a job, and whether a run's process has died.
"""
