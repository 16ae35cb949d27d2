"""Lost replies, outages, and a server that forgets."""

import threading
import time

import pytest

from latchwork._registry import presence
from tests.cron.rig import DAILY, at, expect, idle
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

LATER = "0 10 * * *"
ISSUING, FINISHING = b"upto", b"duration"  # words that only those reports have


@pytest.mark.parametrize("request_", [ISSUING, FINISHING])
def test_lost_reply_neither_loses_nor_doubles_a_run(deploy, clock, job, proxy, request_):
    ticks = []
    clock.set(at(1, 7))
    deploy(DAILY, lambda tick: ticks.append(tick.due), url=proxy.url, at_most_once=True)
    dropped = proxy.drop_reply(request_)
    clock.set(at(1))
    assert dropped.wait(20)
    expect(job, ("done", at(1)))
    clock.set(at(2))
    expect(job, ("done", at(1)), ("done", at(2)))
    assert ticks == [at(1), at(2)]


def test_request_that_arrives_after_another_worker_had_the_tick_changes_nothing(deploy, clock, job, proxy):
    clock.set(at(1, 7))
    stop_slow = deploy(DAILY, idle, url=proxy.url)
    held = proxy.hold_requests(ISSUING)
    clock.set(at(1))
    assert held.wait(20)
    deploy(DAILY, idle)
    expect(job, ("done", at(1)))
    proxy.release()
    stop_slow()
    clock.set(at(2))
    expect(job, ("done", at(1)), ("done", at(2)))


def test_trigger_with_a_lost_reply_adds_one_run(deploy, clock, job, connect, proxy):
    clock.set(at(1, 7))
    deploy(DAILY, idle)
    fetched = connect(proxy.url).job("job")
    dropped = proxy.drop_reply(b"trigger ")
    fetched.trigger(at(1, 5))
    assert dropped.is_set()
    fetched.trigger(at(1, 6))
    expect(job, ("done", at(1, 5)), ("done", at(1, 6)))


@pytest.mark.usefixtures("short_heartbeat")
def test_outage_longer_than_a_heartbeat_does_not_repeat_a_run(deploy, clock, job, client, proxy, gate):
    clock.set(at(1, 7))
    deploy(DAILY, lambda: gate.wait(), url=proxy.url)
    clock.set(at(1))
    eventually(lambda: job().running)
    proxy.refuse()
    eventually(lambda: not client.workers())
    deploy(DAILY, idle)  # it is first to the server, and finds the run's worker gone
    proxy.restore()
    eventually(lambda: len(client.workers()) == 2)
    clock.set(at(2))
    expect(job, ("skipped", at(2)))
    gate.set()
    expect(job, ("skipped", at(2)), ("done", at(1)))


@pytest.mark.usefixtures("short_heartbeat")
def test_outage_delays_a_result_and_a_tick_but_loses_neither(deploy, clock, job, client, proxy, gate):
    clock.set(at(1, 7))
    started = threading.Event()
    deploy(DAILY, lambda: (started.set(), gate.wait()), url=proxy.url)
    clock.set(at(1))
    assert started.wait(20)
    proxy.refuse()
    gate.set()
    eventually(lambda: not client.workers())
    clock.set(at(2, 9))
    proxy.restore()
    expect(job, ("done", at(1)), ("done", at(2)))


def test_wait_for_the_server_does_not_count_as_a_runs_duration(deploy, clock, job, proxy, gate):
    times = []
    clock.set(at(1, 7))
    deploy(DAILY, lambda: (times.append(time.monotonic()), gate.wait(), times.append(time.monotonic())), url=proxy.url)
    clock.set(at(1))
    eventually(lambda: times)
    held = proxy.hold_requests(b"jobs:index")
    clock.advance(0)
    assert held.wait(20)
    gate.set()
    time.sleep(1.5)
    proxy.release()
    assert eventually(lambda: job().last_run).duration < times[1] - times[0] + 1


def test_old_process_that_is_first_back_from_an_outage_does_not_take_over(
    deploy, clock, job, client, proxy, server, cleanup, monkeypatch
):
    monkeypatch.setattr(presence, "_TTL", 6)  # a third of it is the others' time to come back
    other = cleanup.enter_context(Proxy(server))
    clock.set(at(1, 9))
    deploy(DAILY, idle, url=proxy.url)
    deploy(LATER, idle, url=other.url)
    proxy.refuse()
    other.refuse()
    eventually(lambda: not client.workers())
    clock.set(at(1, 11))
    proxy.restore()
    eventually(lambda: job().declared)
    other.restore()
    expect(job, ("done", at(1, 10)))


@pytest.mark.usefixtures("short_heartbeat")
def test_jobs_are_declared_again_on_a_server_that_lost_its_data(own_server, connect):
    server = own_server()
    client, ticks = connect(server.url), []
    client.every(0.05, name="often")(lambda tick: ticks.append(tick.due))
    client.cron("0 0 29 2 *", name="rare")(idle)
    with client.running():
        eventually(lambda: ticks)
        server.restart()
        eventually(lambda: [one.name for one in client.jobs() if one.declared] == ["often", "rare"])
        eventually(lambda: client.job("often").last_run)
    assert len(set(ticks)) == len(ticks)


@pytest.mark.usefixtures("short_heartbeat")
def test_jobs_are_declared_again_though_the_workers_return_went_unanswered(own_server, connect, cleanup):
    server = own_server()
    proxy = cleanup.enter_context(Proxy(server))
    client = connect(proxy.url)
    client.cron("0 0 29 2 *", name="rare")(idle)
    with client.running():
        dropped = [proxy.drop_reply(b'"jobs":["rare"]') for _ in range(2)]  # the second is for the prompt repeat
        server.redis.flushall()
        assert all(drop.wait(20) for drop in dropped)
        eventually(connect(server.url).jobs)
