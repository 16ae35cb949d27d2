"""Locks, readers and writers, and semaphores: leased holders and a queue of waiters.

On the server, an entry is a waiter or a holder. `acquire.lua` makes one, and turns the head waiter into a holder when
there is room. `renew.lua` extends both kinds. `release.lua` removes either and wakes the head, which then asks for
itself. An entry that is not renewed lapses, and the next request for its lock removes it. On a server that has been
restarted or promoted, `pause.lua` holds new grants back while `put_back.lua` restores the old ones.

To follow a lock, read `lock.py` (taking it), `lease.py` (using it and letting go) and `grants.py` (keeping it).
`waiting.py` is for a lock that is busy, and `recovery.py` for a server that has been replaced. `several.py` takes
many locks together, `deadlock.py` and `wait_graph.py` break cycles of waits, and `frames.py` says whose an
unusual block is. `limiter.py` and `sleepers.py` stand alone.
"""
