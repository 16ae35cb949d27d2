import threading
from contextlib import ExitStack
from unittest import mock

import pytest

from latchwork._messages.store import Caller
from latchwork._redis.session import Session
from latchwork._registry import presence
from tests.cron.rig import ServerClock


@pytest.fixture
def clock(server, namespace, cleanup):
    async def send(*args, **options):
        with clock.request():
            return await plain_send(*args, **options)

    clock, plain_send = ServerClock(server, namespace), Caller.send
    skew = property(lambda session: clock.skew, lambda session, value: None)
    cleanup.enter_context(mock.patch.object(Session, "skew", skew, create=True))
    cleanup.enter_context(mock.patch.object(Caller, "send", send))
    return clock


@pytest.fixture
def deploy(connect, clock, cleanup):
    """`deploy(schedule, function, **options)` starts a worker for the job "job", and returns what stops it.

    The schedule is a cron expression, or seconds. The worker follows `clock`.
    """

    def deploy(schedule, function, *, url=None, grace=25, name="job", **options):
        client = connect(url)
        (client.cron if isinstance(schedule, str) else client.every)(schedule, name=name, **options)(function)
        worker = cleanup.enter_context(ExitStack())
        worker.enter_context(client.running(grace=grace))
        return worker.close

    return deploy


@pytest.fixture
def job(client):
    """Fetches the job "job", as an operator would."""
    return lambda: client.job("job")


@pytest.fixture
def gate(cleanup):
    """An event for a job to wait on. It is set before the workers stop, also if the test fails."""
    gate = threading.Event()
    yield gate
    gate.set()


@pytest.fixture
def short_heartbeat(monkeypatch):
    monkeypatch.setattr(presence, "_TTL", 1.5)
