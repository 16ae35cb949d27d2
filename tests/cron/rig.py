"""Moving the server's time under running workers, and reading what they did."""

import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from latchwork._registry.store import workers_key
from tests.support.waiting import eventually

DAILY = "0 8 * * *"


def at(day, hour=8, minute=0, second=0):
    return datetime(2101, 3, day, hour, minute, second, tzinfo=UTC)


class ServerClock:
    """The time that cron sees, for every client in this process. It ticks on. Heartbeats keep to real time."""

    def __init__(self, server, namespace):
        self._server = server
        self._channel = workers_key(namespace.encode())
        self._skew = 0
        self._requests = set()
        self._changed = threading.Condition()

    @property
    def skew(self):
        return b"%d" % self._skew

    @contextmanager
    def request(self):
        """A request carries its skew. If it arrived after a later one, the server would see its clock go back."""
        with self._changed:
            self._requests.add(request := object())
        try:
            yield
        finally:
            with self._changed:
                self._requests.discard(request)
                self._changed.notify_all()

    def set(self, instant):
        self.advance(instant.timestamp() - time.time() - self._skew / 1e6)

    def advance(self, seconds):
        with self._changed:
            if seconds and not self._changed.wait_for(lambda: not self._requests, 1):
                self._requests.clear()  # the test itself holds these up
            self._skew += timedelta(seconds=seconds) // timedelta.resolution
        self._server.primary_of(self._channel).redis.execute_command("SPUBLISH", self._channel, "")

    def hurry(self, condition):
        """Move on, some seconds at a time, until `condition` holds."""
        __tracebackhide__ = True
        return eventually(lambda: condition() or self.advance(6), interval=0.1)


def history(job):
    return [(outcome.status, outcome.due) for outcome in reversed(job.history)]


def expect(fetch, *outcomes):
    """Wait until the job has that many outcomes, which must be these: (status, due), oldest first."""
    __tracebackhide__ = True
    eventually(lambda: len(fetch().history) >= len(outcomes))
    assert history(fetch()) == list(outcomes)


def idle():
    pass
