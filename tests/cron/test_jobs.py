"""Declaring jobs, looking at them, and tending them."""

import os
import time
from datetime import datetime, timedelta

import pytest

from tests.cron.rig import DAILY, at, expect, idle
from tests.support.waiting import eventually


@pytest.fixture
def job(lw):
    return lambda: lw.job("job")


@pytest.mark.parametrize(
    ("expression", "options", "problem"),
    [
        ("0 0 12 30 2 ?", {}, "never fires.*day-of-month"),
        ("0 0 12 * * ? 2031", {}, "drop the year field"),
        ("0 0 25 * * ?", {}, "hour field.*0-23"),
        (DAILY, {"tz": "Mars/Olympus"}, "unknown time zone"),
        (DAILY, {"name": ""}, "name"),
        (DAILY, {"overlap": "queue"}, "overlap"),
        (DAILY, {"missed": "never"}, "missed"),
        (DAILY, {"retries": -1}, "retries"),
        (DAILY, {"retries": 1, "at_most_once": True}, "rules out retries"),
        (DAILY, {"timeout": 5}, "async functions only"),
    ],
)
def test_bad_declaration_is_refused_at_once(client, expression, options, problem):
    with pytest.raises(ValueError, match=problem):
        client.cron(expression, **{"name": "job", **options})(idle)
    client.cron(DAILY, name="job")(idle)  # nothing of it is left


@pytest.mark.parametrize("interval", [0, -1, float("nan"), float("inf")])
def test_bad_interval_is_refused(client, interval):
    with pytest.raises(ValueError, match="interval"):
        client.every(interval, name="job")


def test_second_job_of_a_name_is_refused(client):
    client.cron(DAILY, name="job")(idle)
    with pytest.raises(ValueError, match='already has a job with the name "job"'):
        client.aio.every(5, name="job")(idle)


def test_function_that_needs_more_than_a_tick_is_refused(client):
    with pytest.raises(TypeError, match="the tick, or none"):
        client.cron(DAILY, name="job")(lambda tick, more: None)


def test_job_shows_its_schedule_and_its_runs(deploy, clock, job):
    clock.set(at(1, 7))
    deploy(DAILY, lambda: time.sleep(0.05))
    new = job()
    assert (new.schedule, new.tz, new.declared, new.paused, new.running) == (DAILY, "UTC", True, False, 0)
    assert (new.next_run, new.last_run, new.history) == (at(1), None, [])
    clock.set(at(1))
    expect(job, ("done", at(1)))
    run = job().last_run
    assert (run.attempt, run.error, job().next_run) == (1, None, at(2))
    assert at(1) <= run.started < at(1, 9)
    assert 0.05 <= run.duration < 30


def test_jobs_and_workers_list_every_name_as_it_was_given(lw):
    names = sorted(["a:b {c}", "报表", "j", *(f"job-{number}" for number in range(70))])
    for name in names:
        lw.every(timedelta(days=400), name=name)(idle)
    with lw.running():
        assert [job.name for job in lw.jobs()] == names
        assert [(worker.pid, worker.jobs) for worker in lw.workers()] == [(os.getpid(), names)]
    assert lw.workers() == []


def test_unknown_job_is_an_error(lw):
    with pytest.raises(ValueError, match='knows no job "job"'):
        lw.job("job")


@pytest.mark.parametrize("is_up", [True, False])
def test_resume_replays_nothing_of_a_pause(deploy, clock, job, is_up):
    clock.set(at(1, 7))
    stop = deploy(DAILY, idle, missed="all")
    job().pause()
    if not is_up:
        stop()
    clock.set(at(2, 9))
    if is_up:
        deploy(DAILY, idle, missed="all")  # a restart does not end the pause
        job().trigger(at(1, 6))
        expect(job, ("done", at(1, 6)))
    assert (job().paused, job().next_run) == (True, None)
    job().resume()
    deploy(DAILY, idle, missed="all")
    clock.set(at(3))
    expect(job, *[("done", at(1, 6))] * is_up, ("done", at(3)))


def test_resuming_a_job_that_is_not_paused_loses_no_tick(deploy, clock, job):
    clock.set(at(1, 7))
    deploy(DAILY, idle)()
    clock.set(at(1, 9))
    job().resume()
    deploy(DAILY, idle)
    expect(job, ("done", at(1)))


def test_trigger_waits_for_a_future_due_time_and_leaves_the_schedule_alone(deploy, clock, job):
    clock.set(at(1, 5))
    deploy(DAILY, idle)
    job().trigger(at(1, 7))
    job().trigger()
    now = eventually(lambda: job().last_run).due
    assert at(1, 5) <= now < at(1, 6)
    clock.set(at(1, 7))
    expect(job, ("done", now), ("done", at(1, 7)))
    clock.set(at(1))
    expect(job, ("done", now), ("done", at(1, 7)), ("done", at(1)))
    with pytest.raises(ValueError, match="naive"):
        job().trigger(datetime(2101, 1, 1))  # noqa: DTZ001


def test_trigger_waits_for_the_run_that_is_going(deploy, clock, job, gate):
    clock.set(at(1, 7))
    deploy(DAILY, lambda: gate.wait())
    job().trigger(at(1, 5))
    job().trigger(at(1, 6))
    assert eventually(lambda: job().running) == 1
    gate.set()
    expect(job, ("done", at(1, 5)), ("done", at(1, 6)))


def test_triggers_are_refused_before_they_crowd_out_ticks(deploy, clock, job):
    clock.set(at(1, 7))
    deploy(DAILY, idle)
    fetched = job()
    for _ in range(100):
        fetched.trigger(at(20))
    with pytest.raises(ValueError, match="too many runs"):
        fetched.trigger(at(20))
    clock.set(at(1))
    expect(job, ("done", at(1)))


def test_only_an_undeclared_job_can_be_forgotten_and_nothing_of_it_stays(deploy, clock, job, lw, server, namespace):
    clock.set(at(1, 7))
    stop = deploy("@hourly", idle, missed="all")
    clock.set(at(10))
    eventually(lambda: job().last_run and job().last_run.due == at(10))
    fetched = job()
    with pytest.raises(ValueError, match="a live process declares"):
        fetched.forget()
    stop()
    fetched.trigger()
    fetched.forget()
    assert lw.jobs() == []
    key = f"{namespace}:{{shared}}:jobs"
    redis = server.primary_of(key).redis
    assert (redis.hkeys(key), redis.zrange(f"{key}:index", 0, -1)) == ([b"format"], [b""])
    with pytest.raises(ValueError, match="knows no job"):
        fetched.pause()
