"""Runs a client's handlers and jobs. It exists once, in asyncio; plain functions get a thread each.

`worker` is the place to start. `registration` builds the services, which trade finished runs for new ones on the
server: a `consumer` for each queue (with its `lookout`, `suspects` and `drainer`), and the `scheduler` for jobs.
`serving` steps each on time (`alarm`), and `runner` gives each run a task, a thread or a child (`processes`), within
the `cap`. `watchdog`, `long_runs` and `health` look on from outside the event loop. `hosting` gives a worker a loop
(`loops`) and a reason to stop (`signals`, `idle`).
"""
