"""latchwork beside its Python peers, on one real server. docs/performance.md gives the method.

`cases` and `targets` say what is measured and what it must reach. `runner` starts each side of a case as a process of
its own (`child`), in the peer's environment, where one of the `workloads` drives one of the `adapters`. `results`
keeps the rounds, `report` prints them all, and `publish` writes the few that users need into the docs. What a child
imports needs only redis-py and the peer itself.
"""
