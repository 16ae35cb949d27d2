"""The chaos run: real processes use latchwork while faults strike, and a checker reads what they saw.

history        what happened, in files that outlive their writers
workload       what a client process does
pace           how fast it does that
forking        cheap restarts of such a process
clients        a client process as the run sees it, with a proxy of its own before every server
client_faults  what can strike a client
server_faults  what can strike the servers and the links between them
stage          the servers as the faults act on them, and a record of what was done to them
run            one set-up, from its start through the seeded schedule to its verdict
rounds         the set-ups side by side, until the totals are reached
leftovers      what the servers still hold at the end
losses         which changes the faults may have cost
checker        the rules
controls       short runs that unsafe locks, and release 0.1.0, must fail
release        the source of that release

`python -m chaos.soak` strikes no faults. It watches one worker, `steady`, for leaks.
"""
