"""Runs a client's handlers and jobs. It exists once, in asyncio; plain functions get a thread each.

A `Worker` has a `Consumer` for each queue and one `Scheduler` for all jobs. Both are a `Service`, which trades
finished runs for new ones. `hosting` gives a worker a loop and a reason to stop, and `rehearsal` steps the same
services by hand for the test sandbox.
"""
