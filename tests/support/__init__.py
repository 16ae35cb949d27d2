"""The test rig, shared by the tests, the benchmarks and the chaos run. `tests/conftest.py` makes fixtures of it.

servers    real servers: `Server`, `SentinelGroup`, `Cluster`
proxy      `Proxy`, which breaks the network between a client and a server
network    `Network`, which cuts the servers of a `proxied` deployment from each other
processes  `Child`, a real process that runs a function of a test module and can `report` back
blocking   `Blocking`, which lets a plain test body drive an `AsyncClient`
waiting    `eventually`
calendar   `YEARLY`, a schedule that is half a year from its next tick
reaper     `launch` and `Port`, for any other program that must not outlive the run
"""
