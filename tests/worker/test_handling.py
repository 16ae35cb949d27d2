import asyncio
import logging
import math
import threading
import time
from contextlib import suppress

import pytest

from latchwork import Backoff, Outgoing, Rate, Reject, Retry
from tests.messages.helpers import AT_ONCE, bodies, counts, is_empty
from tests.support.waiting import eventually


@pytest.fixture(params=["plain", "coroutine"])
def as_kind(request):
    """Leaves a function as it is, and in a second run of the test makes it async."""

    def as_coroutine(function):
        async def handle(message):
            function(message)

        return handle

    return as_coroutine if request.param == "coroutine" else lambda function: function


def test_each_message_runs_once_among_several_workers(lw, queue, as_kind):
    handled = []
    queue.handler(as_kind(handled.append))
    with lw.running(), lw.running():
        queue.send_many(range(1000))
        eventually(lambda: is_empty(queue))
    assert sorted(bodies(handled)) == list(range(1000))


def test_old_message_runs_before_newer_ones_that_keep_coming(lw, queue):
    handled = []
    queue.handler(concurrency=1)(handled.append)
    queue.send_many(["same", "same"])
    with lw.running():
        for n in range(50):
            queue.send(n)
        eventually(lambda: is_empty(queue))
    assert bodies(handled) == ["same", "same", *range(50)]


def test_failures_are_retried_and_then_dead_with_their_traceback(lw, queue, as_kind, caplog):
    attempts = []

    @queue.handler(retries=2, backoff=AT_ONCE)
    @as_kind
    def fail(message):
        attempts.append((message.attempt, bool(message.error)))
        raise KeyError(message.body)

    queue.send("private", id=1)
    with lw.running():
        eventually(lambda: counts(queue) == (0, 0, 1))
    assert attempts == [(1, False), (2, True), (3, True)]
    dead = queue.get(1)
    assert dead.attempt == 3
    assert "in fail" in dead.error
    assert dead.error.endswith("KeyError: 'private'")
    assert "KeyError" in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError(), ValueError("\ud800" + "x" * 100_000)])
def test_any_exception_is_only_a_failure(client, as_kind, error):
    queue = client.queue("q")

    @queue.handler(retries=0)
    @as_kind
    def fail(message):
        raise error

    queue.send_many([1, 2])
    with client.running():
        eventually(lambda: counts(queue) == (0, 0, 2))


def test_backoff_grows_to_its_cap_with_jitter():
    backoff = Backoff(first=2, factor=3, cap=30)
    for failures, longest in [(1, 2), (2, 6), (3, 18), (4, 30), (10**6, 30)]:
        delays = {backoff.delay(failures) for _ in range(20)}
        assert len(delays) > 1
        assert all(0.74 * longest <= delay <= 1.001 * longest for delay in delays)


def test_retry_uses_no_attempt_and_reject_uses_no_retry(lw, queue, as_kind):
    class Busy(Retry):
        delay = 0

        def __init__(self):
            pass

    attempts = []

    @queue.handler(retries=1)
    @as_kind
    def handle(message):
        attempts.append(message.attempt)
        raise [Retry(delay=0.01), Retry(delay=0), Busy(), Reject("no such order")][len(attempts) - 1]

    queue.send("a", id=1)
    with lw.running():
        eventually(lambda: counts(queue) == (0, 0, 1))
    assert (attempts, queue.get(1).error) == ([1] * 4, "no such order")


def test_timeout_fails_an_async_handler(lw, queue):
    @queue.handler(timeout=0.05, retries=0)
    async def hang(message):
        await asyncio.sleep(600)

    queue.send("a", id=1)
    with lw.running():
        eventually(lambda: counts(queue) == (0, 0, 1))
    assert "timeout of 0.05 s" in queue.get(1).error


def test_body_that_does_not_decode_is_dead_and_holds_nothing_up(lw, queue):
    handled = []
    lw.queue("q", int).handler(handled.append)
    queue.send_many(["text", 5])
    with lw.running():
        eventually(lambda: counts(queue) == (0, 0, 1))
    assert (bodies(handled), bodies(lw.queue("q", int).messages("dead"))) == ([5], [b'"text"'])


def test_worker_claims_only_what_it_can_start(lw, queue):
    go, started = threading.Event(), []
    queue.handler(concurrency=3)(lambda message: (started.append(message), go.wait(20)))
    queue.send_many(range(2000))
    with lw.running():
        eventually(lambda: len(started) == 3)
        assert counts(queue) == (1997, 3, 0)
        go.set()


def test_claim_is_renewed_while_its_handler_blocks(client, as_kind):
    queue, started, go = client.queue("q"), threading.Event(), threading.Event()
    queue.handler(lease=1)(as_kind(lambda message: (started.set(), go.wait(20))))
    queue.send("a")
    with client.running():
        assert started.wait(20)
        assert queue.receive(wait=1.5) == []
        go.set()
    assert is_empty(queue)


@pytest.mark.parametrize("padding", ["", "x" * 10_000], ids=["small", "large"])
def test_replace_that_races_with_claims_ends_on_the_last_body(lw, queue, padding):
    handled, alone = [], threading.Lock()

    @queue.handler(retries=0)
    def handle(message):
        assert alone.acquire(blocking=False)
        handled.append(message.body[0])
        time.sleep(0.001)
        alone.release()

    with lw.running(), lw.running():
        for n in range(200):
            queue.send([n, padding], id=1, if_exists="replace")
        eventually(lambda: counts(queue)[:2] == (0, 0))
    assert is_empty(queue)
    assert handled == sorted(set(handled))
    assert handled[-1] == 199


def test_busy_queue_does_not_starve_another(lw, as_kind):
    busy, quiet, handled = lw.queue("busy"), lw.queue("quiet"), threading.Event()

    @busy.handler
    @as_kind
    def never_ends(message):
        raise Retry(delay=0)

    quiet.handler(as_kind(lambda message: handled.set()))
    busy.send_many(range(100))
    with lw.running():
        quiet.send("a")
        assert handled.wait(20)


def test_resume_wakes_a_paused_worker(lw, queue):
    handled, ticks = threading.Event(), []
    queue.handler(lambda message: handled.set())
    lw.queue("clock").handler(ticks.append)
    queue.pause()
    queue.send("a")
    with lw.running():
        lw.queue("clock").send("the worker has looked at its queues, and gone to sleep", delay=0.2)
        eventually(lambda: ticks)
        assert not handled.is_set()
        queue.resume()
        assert handled.wait(8)  # sooner than its poll


def test_rate_holds_across_workers_and_saves_up_no_burst(client):
    queue, starts = client.queue("q"), []
    queue.handler(rate=Rate(20, per=0.4))(lambda message: starts.append(time.monotonic()))
    with client.running(), client.running(), client.running():
        queue.send("first")
        eventually(lambda: starts)
        eventually(lambda: time.monotonic() > starts[0] + 0.4)  # idle for a whole period
        sent_at = time.monotonic()
        queue.send_many(range(40))
        eventually(lambda: is_empty(queue))
    assert len(starts) == 41
    assert all(start - sent_at >= (n - 1) * 0.02 for n, start in enumerate(sorted(starts[1:])))


def test_raised_rate_applies_at_once(connect):
    old, new, handled = connect(), connect(), []
    old.queue("q").handler(rate=Rate(1, per=3600))(handled.append)
    new.queue("q").handler(rate=Rate(100))(handled.append)
    old.queue("q").send_many(range(3))
    with old.running():
        eventually(lambda: counts(old.queue("q")) == (2, 0, 0))
    with new.running():
        eventually(lambda: len(handled) == 3)


def test_around_wraps_each_run_on_its_thread(lw, queue, as_kind):
    events = []

    def note(event):
        events.append((event, threading.get_ident()))

    @lw.around
    def outer(message):
        note(f"outer {message.body}")
        yield
        note("outer ends")

    @lw.around
    def inner():
        note("inner")
        yield

    queue.handler(as_kind(lambda message: note("run")))
    queue.send("a")
    with lw.running():
        eventually(lambda: is_empty(queue))
    assert events == [(event, events[0][1]) for event in ("outer a", "inner", "run", "outer ends")]


def test_async_around_wraps_async_runs_only(lw):
    seen = []

    @lw.around
    async def watch(message):
        seen.append(message.body)
        yield

    @lw.queue("async").handler
    async def handle(message):
        pass

    lw.queue("plain").handler(lambda message: None)
    with lw.running():
        for name in ("plain", "async"):
            lw.queue(name).send(name)
        eventually(lambda: all(map(is_empty, lw.queues())))
    assert seen == ["async"]


def test_around_can_fail_a_run_but_not_hide_a_failure(lw, queue, as_kind):
    @lw.around
    def transaction():
        with suppress(ZeroDivisionError):
            yield
            raise OSError("the commit failed")

    queue.handler(retries=0)(as_kind(lambda message: 1 / message.body))
    queue.send_many([0, 1])
    with lw.running():
        eventually(lambda: counts(queue) == (0, 0, 2))
    assert [one.error.splitlines()[-1].split(":")[0] for one in queue.messages("dead")] == [
        "ZeroDivisionError",
        "OSError",
    ]


def test_worker_serves_and_lists_only_the_chosen_queues(lw):
    handled = []
    for name in "ab":
        lw.queue(name).handler(handled.append)
        lw.queue(name).send(name)
    with lw.running(queues=["a"]):
        eventually(lambda: handled)
        assert [worker.queues for worker in lw.workers()] == [["a"]]
        assert [(queue.name, queue.stats().workers) for queue in lw.queues()] == [("a", 1), ("b", 0)]
    assert (bodies(handled), lw.workers()) == (["a"], [])


def test_worker_with_nothing_to_serve_says_so(lw, caplog):
    with caplog.at_level(logging.WARNING), lw.running():
        assert "serving; queues: 0, jobs: 0" in caplog.text


def test_bad_declarations_are_refused(client):
    queue = client.queue("q")
    for options, kind, cause in [
        ({"concurrency": 0}, ValueError, "concurrency"),
        ({"retries": -1}, ValueError, "retries"),
        ({"lease": math.nan}, ValueError, "lease"),
        ({"backoff": 5}, TypeError, "Backoff"),
        ({"rate": 5}, TypeError, "Rate"),
        ({"timeout": 5}, ValueError, "async functions only"),
        ({"source": ""}, ValueError, "empty"),
    ]:
        with pytest.raises(kind, match=cause):
            queue.handler(**options)(lambda message: None)
    with pytest.raises(TypeError, match="one argument"):
        queue.handler(lambda: None)
    with pytest.raises(ValueError, match="empty"):
        client.queue("")
    with pytest.raises(ValueError, match='"q" has no handler'):
        client.running(queues=["q"])
    queue.handler(lambda message: None)
    with pytest.raises(ValueError, match="already has a handler"):
        queue.handler(lambda message: None)


def test_retry_with_a_bad_delay_is_a_failure(client):
    class Throttled(Retry):
        def __init__(self, header):
            self.delay = header

    queue = client.queue("q")

    @queue.handler(retries=0)
    def handle(message):
        raise Throttled("120")

    queue.send("a")
    with client.running():
        (dead,) = eventually(lambda: list(queue.messages("dead")))
    assert "delay must be a number" in dead.error


def test_names_may_be_any_kind_of_str(client):
    class Label(str):
        def __repr__(self):
            return "<label>"

    queue, ticked = client.queue(Label("q")), threading.Event()
    queue.handler(lambda message: None)
    client.every(0.05, name=Label("job"))(lambda: ticked.set())
    queue.send("a")
    with client.running(queues=[Label("q")]):
        assert ticked.wait(20)
        eventually(lambda: is_empty(queue))
    assert repr(client.lock(Label("a"))) == '<Lock "a">'


def test_waiting_for_due_times_starts_none_early_and_does_not_poll(connect, proxy, client):
    worker, queue, started = connect(proxy.url), client.queue("q"), []
    worker.queue("q").handler(started.append)
    queue.send_many(Outgoing(n, delay=0.5 + n * 0.0073) for n in range(50))
    with worker.running():
        eventually(lambda: is_empty(queue))
    assert len(started) == 50
    assert all(message.started >= message.due for message in started)
    assert proxy.count(b"{queue:q}:records") < 4 * 50  # a claim and an acknowledgement each, and a few looks too soon
