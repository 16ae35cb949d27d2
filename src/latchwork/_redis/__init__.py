"""Everything that touches redis-py or a socket.

A `Hub` gives each process its `Session`. A call goes from a runtime (`blocking`, `aio`) through `calls`, which routes
and repeats it by the `Layout` that the `topology` last found. Wake-ups come back through `wakeups`.
"""
