"""Locks, readers and writers, and semaphores: leased holders and a queue of waiters.

An entry is a waiter or a holder. `acquire.lua` makes one, and turns the head waiter into a holder when there is room.
`renew.lua` extends both kinds. `release.lua` removes either and wakes the head, which then asks for itself. An entry
that is not renewed lapses, and the next script to open its lock removes it.
"""
