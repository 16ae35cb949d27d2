"""Processes that come, go, and disagree."""

import asyncio
import threading

import pytest

import latchwork
from latchwork._registry import presence
from tests.cron.rig import DAILY, at, expect, history, idle
from tests.support.processes import listen, report
from tests.support.waiting import eventually

LATER = "0 10 * * *"


def test_new_schedule_rules_from_its_start_and_the_old_one_again_after_a_rollback(deploy, clock, job):
    clock.set(at(1, 7))
    deploy(DAILY, idle, missed="all")
    clock.set(at(1, 12))
    expect(job, ("done", at(1)))

    stop_new = deploy(LATER, idle, missed="all")
    assert (job().schedule, job().next_run) == (LATER, at(2, 10))
    clock.set(at(2, 12))
    expect(job, ("done", at(1)), ("done", at(2, 10)))

    stop_new()
    eventually(lambda: job().schedule == DAILY)
    clock.set(at(3, 12))
    expect(job, ("done", at(1)), ("done", at(2, 10)), ("done", at(3)))


@pytest.mark.parametrize("is_paused", [False, True])
def test_ticks_that_an_old_schedule_left_unfired_are_on_record(deploy, clock, job, proxy, is_paused):
    clock.set(at(1, 7))
    deploy(DAILY, idle)()
    if is_paused:
        job().pause()
    clock.set(at(3, 12))
    dropped = proxy.drop_reply(b"left_over")
    deploy(LATER, idle, url=proxy.url)
    assert dropped.is_set()
    assert job().schedule == LATER
    missed = [(one.status, one.due, one.last_due) for one in job().history]
    assert missed == ([] if is_paused else [("missed", at(1), at(3))])


def test_restarting_an_old_process_does_not_flip_the_schedule(deploy, job):
    stop_old = deploy(DAILY, idle)
    deploy(LATER, idle)
    stop_old()
    deploy(DAILY, idle)
    assert job().schedule == LATER


def test_old_process_fires_again_though_another_took_the_schedule_back(deploy, clock, job, proxy):
    clock.set(at(1, 7))
    deploy(DAILY, idle, url=proxy.url)
    stop_new = deploy(LATER, idle)
    clock.set(at(1, 10))
    expect(job, ("done", at(1, 10)))
    asked = proxy.count(b"crash_limit")
    eventually(lambda: clock.advance(0) or proxy.count(b"crash_limit") > asked + 1)

    proxy.refuse()
    stop_new()
    deploy(DAILY, idle)()
    proxy.restore()
    clock.set(at(2))
    expect(job, ("done", at(1, 10)), ("done", at(2)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("0 8 * * *", "0 0 8 * * ?"),
        ("0 0 8 ? * mon-sun", " 0\t0  08 * *   MONDAY-SUNDAY "),
        ("0 0 8 1,lw * ?", "0 0 8 LW,1 * ?"),
    ],
)
def test_another_spelling_is_the_same_schedule_and_loses_no_tick(deploy, clock, job, before, after):
    clock.set(at(1, 7))
    deploy(before, idle, tz="UTC")()
    clock.set(at(1, 9))
    deploy(after, idle, tz="utc")
    expect(job, ("done", at(1)))


def test_another_zone_is_another_schedule(deploy, clock, job):
    clock.set(at(1, 7))
    deploy(DAILY, idle)
    deploy(DAILY, idle, tz="Asia/Shanghai")
    assert (job().tz, job().next_run) == ("Asia/Shanghai", at(2, 0))


def test_many_changes_of_schedule_leave_a_bounded_record(deploy, job, server, namespace):
    key = f"{namespace}:{{shared}}:jobs"
    sizes = []
    for minute in range(10, 24):
        deploy(f"{minute} 0 29 2 *", idle)()
        sizes.append(server.primary_of(key).redis.hstrlen(key, "jjob"))
    assert job().schedule == "23 0 29 2 *"
    assert sizes[-1] == sizes[-5]


def test_job_stops_with_its_last_process_and_stays_listed(deploy, clock, job, client):
    clock.set(at(1, 7))
    stop_old = deploy(DAILY, idle)
    deploy(DAILY, idle, name="other")
    clock.set(at(1))
    expect(job, ("done", at(1)))
    expect(lambda: client.job("other"), ("done", at(1)))  # or its next tick could meet this run, and be skipped
    stop_old()
    clock.set(at(2))
    expect(lambda: client.job("other"), ("done", at(1)), ("done", at(2)))
    assert [(one.name, one.declared) for one in client.jobs()] == [("job", False), ("other", True)]
    assert (history(job()), job().next_run) == ([("done", at(1))], None)


def test_any_process_fires_when_the_first_has_gone(deploy, clock, job):
    clock.set(at(1, 7))
    stop_first = deploy(DAILY, idle)
    deploy(DAILY, idle)
    stop_first()
    clock.set(at(1))
    expect(job, ("done", at(1)))


def test_worker_with_cron_off_declares_nothing(client):
    client.every(1, name="job")(idle)
    with client.running(cron=False):
        assert client.jobs() == []


def test_shutdown_lets_a_run_finish_within_the_grace(deploy, clock, job, gate):
    started = threading.Event()
    clock.set(at(1, 7))
    stop = deploy(DAILY, lambda: (started.set(), gate.wait()))
    clock.set(at(1))
    assert started.wait(20)  # the server shows the run sooner, while a stop would still hand it back
    threading.Timer(0.2, gate.set).start()
    stop()
    assert history(job()) == [("done", at(1))]


@pytest.mark.parametrize(("at_most_once", "status"), [(False, "done"), (True, "crashed")])
def test_async_run_that_outlasts_the_grace_is_handed_on_unless_at_most_once(deploy, clock, job, at_most_once, status):
    started = threading.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    clock.set(at(1, 7))
    stop = deploy(DAILY, hang, grace=0, at_most_once=at_most_once)
    clock.set(at(1))
    assert started.wait(20)
    deploy(DAILY, idle, at_most_once=at_most_once)
    stop()
    expect(job, (status, at(1)))
    assert job().last_run.attempt == 1
    clock.set(at(2))
    expect(job, (status, at(1)), ("done", at(2)))


def test_thread_that_outlasts_the_grace_keeps_its_run(deploy, clock, job, gate):
    started = threading.Event()
    clock.set(at(1, 7))
    stop = deploy(DAILY, lambda: (started.set(), gate.wait()), grace=0)
    clock.set(at(1))
    assert started.wait(20)
    deploy(DAILY, idle)
    stop()
    clock.set(at(2))
    expect(job, ("skipped", at(2)))
    gate.set()
    expect(job, ("skipped", at(2)), ("done", at(1)))


def doomed(url, namespace, skew, schedule, **options):
    presence._TTL = 1
    lw = latchwork.Client(url, namespace=namespace)
    lw._hub.session().skew = skew

    @lw.cron(schedule, name="job", **options)
    def hang():
        report("running")
        threading.Event().wait()

    with lw.running():
        report("ready")
        listen()


@pytest.mark.parametrize("at_most_once", [False, True])
def test_run_of_a_killed_process_is_repeated_unless_at_most_once(
    deploy, clock, job, spawn, url, namespace, at_most_once
):
    clock.set(at(1, 7))
    deploy(DAILY, idle)()
    clock.set(at(1))
    child = spawn(doomed, url, namespace, clock.skew, DAILY, at_most_once=at_most_once)
    child.expect("running")
    deploy(DAILY, idle, at_most_once=at_most_once)
    child.kill()
    clock.hurry(lambda: job().history)
    again = [] if at_most_once else [("done", at(1))]
    expect(job, ("crashed", at(1)), *again)
    assert job().last_run.attempt == 1 + len(again)
    clock.set(at(2))
    expect(job, ("crashed", at(1)), *again, ("done", at(2)))


@pytest.mark.slow
def test_tick_that_keeps_killing_its_process_is_given_up(deploy, clock, job, spawn, url, namespace):
    clock.set(at(1, 7))
    deploy(DAILY, idle)()
    clock.set(at(1))
    for _ in range(3):
        child = spawn(doomed, url, namespace, clock.skew, DAILY)
        child.expect("running")
        child.kill()
    deploy(DAILY, idle)
    clock.hurry(lambda: len(job().history) >= 3)
    clock.set(at(2))
    expect(job, *[("crashed", at(1))] * 3, ("done", at(2)))


def test_old_schedule_rules_again_when_the_new_process_is_killed(deploy, clock, job, spawn, url, namespace):
    clock.set(at(1, 7))
    deploy(DAILY, idle)
    child = spawn(doomed, url, namespace, clock.skew, LATER)
    child.expect("ready")
    assert job().schedule == LATER
    child.kill()
    clock.hurry(lambda: job().schedule == DAILY)
    clock.set(at(1, 12))
    expect(job, ("done", at(1)))


@pytest.mark.parametrize("at_most_once", [False, True])
def test_run_that_was_taken_for_crashed_goes_on_record_as_done(deploy, clock, job, proxy, gate, at_most_once):
    started = threading.Event()
    clock.set(at(1, 7))
    deploy(DAILY, lambda: (started.set(), gate.wait()), url=proxy.url, at_most_once=at_most_once)
    clock.set(at(1))
    assert started.wait(20)  # the server shows the run before its claim has passed the proxy
    proxy.refuse()
    deploy(DAILY, idle, at_most_once=at_most_once)
    again = [] if at_most_once else [("done", at(1))]
    clock.hurry(lambda: len(job().history) > len(again))
    expect(job, ("crashed", at(1)), *again)
    gate.set()
    proxy.restore()
    eventually(lambda: history(job()) == [("done", at(1)), *again])
    assert (job().last_run.status, job().history[-1].error) == ("done", None)
