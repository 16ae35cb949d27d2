"""Delayed messages.

A message is pending, running or dead. `send.lua` makes it pending. `exchange.lua` settles a worker's finished runs
(gone, pending again, or dead) and takes back lapsed claims (both in `settling.lua`), and claims what is due.
`renew.lua` extends claims.
`cancel.lua`, `reschedule.lua`, `requeue.lua` and `clear.lua` are the caller's own moves.
"""
