import threading
from concurrent.futures import Future

import pytest


@pytest.fixture
def background():
    """`background(function, *args)` runs it on a thread of its own, and returns a future."""

    def background(function, *args):
        future = Future()

        def run():
            try:
                future.set_result(function(*args))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

    return background


@pytest.fixture
def patient(monkeypatch):
    """A caller waits for a release in the background until it has landed, and not only for half a second."""
    monkeypatch.setattr("latchwork._locks.releasing._MOMENT", 20)


@pytest.fixture
def stored(server, namespace):
    """`stored()` lists what the namespace has on the server, but for the fixed records of its buckets."""

    def stored():
        found = []
        for redis in (primary.redis for primary in server.primaries()):
            for key in redis.scan_iter(f"{namespace}:*", count=10_000):
                kind = redis.type(key)
                found += redis.hkeys(key) if kind == b"hash" else redis.zrange(key, 0, -1) if kind == b"zset" else [key]
        return [item for item in found if item not in (b"format", b"stamp", b"")]

    return stored
