"""latchwork beside its Python peers, on one real server. docs/performance.md gives the method.

`cases` and `targets` say what is measured and what it must reach. `runner` starts each measurement as a process of
its own (`child`), in the peer's environment, where one of the `workloads` drives one of the `adapters`. `results`
keeps the samples; `report` and `chart` show them. What a child imports needs only redis-py and the peer itself.
"""
