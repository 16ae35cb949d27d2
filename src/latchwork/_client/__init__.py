"""`Client` and `AsyncClient`: wiring only. `base` has what does no I/O."""
