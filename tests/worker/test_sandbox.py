import asyncio
import threading
from datetime import timedelta

import pytest
import redis

import latchwork
from latchwork import Backoff, Rate, Retry
from latchwork.testing import sandbox
from tests.messages.helpers import bodies, counts, is_empty

HOUR = 3600


@pytest.fixture
def app():
    return latchwork.Client()


@pytest.fixture
def box(app, latchwork_sandbox):
    return latchwork_sandbox(app)


def test_message_runs_when_its_time_has_come_and_on_this_thread(app, box):
    queue, threads, began = app.queue("q"), [], box.now
    queue.handler(lambda message: threads.append(threading.current_thread()))
    queue.send("a", delay=timedelta(minutes=30))
    assert box.advance(timedelta(minutes=29)) == 0
    assert box.advance(60) == 1
    assert threads == [threading.current_thread()]
    assert timedelta(minutes=30) <= box.now - began < timedelta(minutes=31)


def test_runs_are_in_due_order_across_queues_and_see_their_own_time(app, box):
    handled, began = [], box.now

    def handle(message):
        handled.append((message.body, (box.now - began) // timedelta(hours=1)))

    @app.queue("b").handler
    async def handle_async(message):
        handle(message)

    app.queue("a").handler(handle)
    for name, hours in [("a", 3), ("b", 2), ("b", 1), ("a", 1), ("b", 3), ("a", 4)]:
        app.queue(name).send(name, delay=hours * HOUR)
    assert box.advance(3 * HOUR) == 5
    assert handled == [("b", 1), ("a", 1), ("b", 2), ("a", 3), ("b", 3)]


def test_messages_that_handlers_send_run_too_up_to_the_very_end(app, box):
    queue = app.queue("q")
    queue.handler(lambda message: queue.send(message.body + 1, delay=HOUR))
    queue.send(0)
    assert box.advance(24 * HOUR) == 25
    assert bodies(queue.messages()) == [25]


def test_error_is_raised_after_its_retry_is_stored(app, box):
    queue = app.queue("q")
    queue.handler(retries=1, backoff=Backoff(first=HOUR))(lambda message: 1 / 0)
    queue.send("a")
    with pytest.raises(ZeroDivisionError):
        box.advance(10 * HOUR)
    assert box.advance(HOUR / 2) == 0
    with pytest.raises(ZeroDivisionError):
        box.advance(HOUR / 2)
    assert counts(queue) == (0, 0, 1)


def test_retry_and_rate_follow_the_advanced_time(app, box):
    @app.queue("postponed").handler
    def postpone(message):
        raise Retry(delay=HOUR)

    app.queue("postponed").send("a")
    assert box.advance(2 * HOUR) == 3
    app.queue("postponed").purge("pending")
    app.queue("slow").handler(rate=Rate(1, per=HOUR))(lambda message: None)
    app.queue("slow").send_many(range(10))
    assert box.advance(2.5 * HOUR) == 3


def test_paused_queue_waits_until_a_handler_resumes_it(app, box):
    paused, control = app.queue("paused"), app.queue("control")
    paused.handler(lambda message: None)
    control.handler(lambda message: paused.resume())
    paused.pause()
    paused.send("a")
    control.send("resume", delay=2 * HOUR)
    assert box.advance(HOUR) == 0
    assert box.advance(HOUR) == 2


def test_source_is_drained_on_time(app, box):
    app.queue("q").handler(source="orders")(lambda message: None)
    with redis.Redis.from_url(box.url) as other:
        other.zadd("orders", {"1": (box.now.timestamp() + 3 * HOUR) * 1000})
    assert [box.advance(2 * HOUR), box.advance(HOUR)] == [0, 1]


def test_jobs_run_among_the_messages_only_when_asked(app, box):
    queue, events = app.queue("q"), []
    queue.handler(lambda message: events.append(message.body))

    @app.every(HOUR, name="hourly")
    def hourly(tick):
        assert tick.due <= box.now < tick.due + timedelta(minutes=1)
        events.append("tick")
        queue.send("follow-up", delay=HOUR / 4)

    assert box.advance(HOUR * 1.5 - box.now.timestamp() % HOUR) == 0
    assert box.advance(2 * HOUR, cron=True) == 4
    assert box.advance(HOUR, cron=True) == 2
    assert events == ["tick", "follow-up"] * 3


def test_failed_job_is_raised_and_the_schedule_goes_on(app, latchwork_sandbox):
    box, ticks = latchwork_sandbox(app, cron=True), []
    app.cron("0 3 * * *", name="nightly")(lambda tick: ticks.append(tick.due) or 1 / (len(ticks) - 1))
    with pytest.raises(ZeroDivisionError):
        box.advance(timedelta(days=1))
    assert box.advance(timedelta(days=3)) == 3
    assert ticks == [ticks[0] + timedelta(days=n) for n in range(4)]


def test_subtask_that_exits_is_a_failure_like_any_other(app, box):
    async def leave():
        raise SystemExit

    @app.queue("q").handler(retries=0)
    async def handle(message):
        await asyncio.create_task(leave())

    app.queue("q").send("a")
    with pytest.raises(SystemExit):
        box.advance()
    assert counts(app.queue("q")) == (0, 0, 1)


def test_closing_the_client_keeps_the_advanced_time(app, box):
    began = box.now
    box.advance(HOUR)
    app.close()
    assert box.now - began >= timedelta(hours=1)


async def test_async_test_runs_handlers_and_jobs_on_its_own_loop():
    app, loops = latchwork.AsyncClient(), []

    async def note(_):
        loops.append(asyncio.get_running_loop())

    app.queue("q").handler(note)
    app.every(timedelta(days=1), name="daily")(note)
    with sandbox(app, cron=True) as box:
        await box.aio.advance(36 * HOUR - box.now.timestamp() % (24 * HOUR), cron=False)  # to noon, far from a tick
        await app.queue("q").send("a")
        with pytest.raises(RuntimeError, match=r"box\.aio\.advance"):
            box.advance()
        assert (await app.queue("q").stats()).pending == 1
        assert await box.aio.advance(timedelta(days=1)) == 2
    assert loops == [asyncio.get_running_loop()] * 2


def test_sandbox_is_empty_and_leaves_the_real_server_alone(client):
    queue = client.queue("q")
    queue.send("real", delay=HOUR)
    for _ in range(2):
        with sandbox(client) as box:
            assert is_empty(queue)
            queue.send("private")
            box.advance(2 * HOUR)
    assert (bodies(queue.messages()), queue.receive()) == (["real"], [])
