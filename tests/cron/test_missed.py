"""Ticks that nobody was up for."""

import threading
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork import Schedule
from latchwork._cron.timetable import Calendar, FixedRate
from tests.cron.rig import DAILY, at, expect, idle
from tests.support.waiting import eventually


@pytest.fixture
def come_back(deploy, clock):
    """Runs a worker at one time, and the next at another."""

    def come_back(left, back, schedule, function=idle, **options):
        clock.set(left)
        deploy(schedule, idle, **options)()
        clock.set(back)
        deploy(schedule, function, **options)

    return come_back


def test_new_job_does_not_run_for_times_before_it_was_declared(deploy, clock, job):
    clock.set(at(1, 8, 0, 1))
    deploy(DAILY, idle, missed="all")
    clock.set(at(2))
    expect(job, ("done", at(2)))


def test_tick_that_falls_into_a_restart_runs_once_late(come_back, job):
    come_back(at(1, 7, 59), at(1, 8, 0, 1), DAILY)
    expect(job, ("done", at(1)))
    assert job().last_run.started >= at(1, 8, 0, 1)


def test_restarts_do_not_reset_an_interval(deploy, clock, job):
    for minute in 10, 30, 50:
        clock.set(at(1, 7, minute))
        deploy(3600, idle)()
    clock.set(at(1, 8, 10))
    deploy(3600, idle)
    expect(job, ("done", at(1)))


def test_two_weeks_of_ticks_become_one_run_and_one_range(come_back, job):
    come_back(at(1, 7, 59, 55), at(15), "*/5 * * * * *")  # the first worker has 5 s to leave before a tick
    eventually(lambda: len(job().history) >= 2)
    missed, run = job().history[::-1][:2]
    assert (missed.status, run.status) == ("missed", "done")
    assert at(1) <= missed.due < at(1, 8, 1)
    assert at(15) <= run.due == missed.last_due + timedelta(seconds=5)


def test_missed_skip_runs_nothing_late(come_back, clock, job):
    come_back(at(1, 7), at(3, 8, 0, 1), DAILY, missed="skip")
    expect(job, ("missed", at(1)))
    assert job().history[0].last_due == at(3)
    clock.set(at(4) - timedelta(seconds=0.2))
    expect(job, ("missed", at(1)), ("done", at(4)))


def test_missed_all_runs_the_latest_hundred_in_order(come_back, job):
    ticks = []
    come_back(at(1, 7, 30), at(10, 8, 30), "@hourly", lambda tick: ticks.append(tick.due), missed="all")
    eventually(lambda: job().last_run and job().last_run.due == at(10))
    assert ticks == [at(10) - timedelta(hours=back) for back in reversed(range(100))]
    assert len(job().history) == 100


def test_catching_up_costs_no_new_tick(come_back, clock, job, server, namespace):
    turns = threading.Semaphore(0)
    come_back(at(1, 7), at(2, 9), DAILY, lambda: turns.acquire(timeout=20), missed="all")
    turns.release()
    eventually(lambda: job().history and job().running)
    clock.set(at(3))
    index = f"{namespace}:{{shared}}:ticks:index"
    eventually(lambda: server.primary_of(index).redis.zlexcount(index, "(p", "(q"))  # the tick has joined the line
    turns.release(2)
    expect(job, *(("done", at(day)) for day in (1, 2, 3)))


def test_run_that_waited_through_a_restart_does_not_displace_the_missed_tick(deploy, clock, job, gate):
    clock.set(at(1, 7))
    deploy(DAILY, idle)()
    job().trigger(at(1, 6))
    clock.set(at(1, 9))
    deploy(DAILY, lambda: gate.wait(0.3))
    expect(job, ("done", at(1, 6)), ("done", at(1)))


TIMETABLES = [
    *(
        Calendar(Schedule(expression, "Europe/Berlin"))
        for expression in ["*/30 2 * * *", "0,30 2 * * *", "1,2,3,59 0 */7 * * *", "0 9 * * MON-FRI", "0 0 0 L * ?"]
    ),
    FixedRate(3_600_000_001),
]


@given(st.sampled_from(TIMETABLES), st.sampled_from([1742900000, 1761000000]), st.integers(0, 12 * 86400), st.data())
def test_halving_finds_the_same_latest_tick_as_a_walk(timetable, start, length, data):
    after, walk = start * 10**6, []
    while (tick := timetable.next(walk[-1] if walk else after)) <= after + length * 10**6:
        walk.append(tick)
    upto = data.draw(st.sampled_from([after, *walk, tick - 2])) + data.draw(st.integers(-1, 1))
    assert timetable.latest(after, upto) == max((tick for tick in walk if tick <= upto), default=None)
