"""The commonest mistakes, across the three jobs: each is named, and nothing is stored."""

import math
from datetime import datetime

import pytest

MISTAKES = {
    "empty lock name": (lambda lw: lw.lock("").acquire(), ValueError, "name must not be empty"),
    "empty queue name": (lambda lw: lw.queue("").send(1), ValueError, "name must not be empty"),
    "negative ttl": (lambda lw: lw.lock("a", ttl=-1).acquire(), ValueError, "ttl must be at least"),
    "endless ttl": (lambda lw: lw.lock("a", ttl=math.inf).acquire(), ValueError, "ttl must be finite"),
    "ttl that is no number": (lambda lw: lw.lock("a", ttl=math.nan).acquire(), ValueError, "ttl must be finite"),
    "ttl as text": (lambda lw: lw.lock("a", ttl="5").acquire(), TypeError, "ttl must be a number"),
    "naive datetime": (lambda lw: lw.queue("q").send(1, at=datetime.fromisoformat("2030-01-01")), ValueError, "naive"),
    "body of the wrong type": (lambda lw: lw.queue("q", int).send("one"), TypeError, "int"),
    "bad expression": (lambda lw: lw.cron("61 * * * *", name="job"), ValueError, "61"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_is_named_and_stores_nothing(lw, server, namespace, mistake):
    attempt, error, cause = MISTAKES[mistake]
    with pytest.raises(error, match=cause):
        attempt(lw)
    assert [key for node in server.primaries() for key in node.redis.scan_iter(f"{namespace}:*", 10_000)] == []
