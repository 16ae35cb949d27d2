"""latchwork's cron: many jobs, one job, and idle jobs."""

import math
import threading
import time
from collections import Counter

import latchwork

from . import FORK, fork, percentile, wait_until

PROCESSES = 4
PERIOD = 2


def crowd(trial):
    jobs = [f"job-{n}" for n in range(trial.size(1000))]
    ready, stop, reports = FORK.Barrier(PROCESSES + 1, timeout=60), FORK.Event(), FORK.Queue()
    for _ in range(PROCESSES):
        fork(_declare, trial.url, jobs, ready, stop, reports)
    ready.wait()
    first = (math.ceil(time.time() / PERIOD) + 1) * PERIOD
    dues = range(first, first + math.ceil(trial.seconds), PERIOD)
    time.sleep(dues[-1] + PERIOD - time.time())
    stop.set()
    runs = Counter(run for _ in range(PROCESSES) for run in reports.get(timeout=60))
    return {
        "doubled": sum(count > 1 for count in runs.values()),
        "missed": sum((job, due) not in runs for job in jobs for due in dues),
    }


def _declare(url, jobs, ready, stop, reports):
    lw, runs = latchwork.Client(url), []
    for job in jobs:
        lw.cron(f"*/{PERIOD} * * * * *", name=job)(lambda tick: runs.append((tick.name, tick.due.timestamp())))
    with lw.running():
        wait_until(lambda: len(lw.jobs()) == len(jobs), "the jobs to be declared")
        ready.wait()
        stop.wait()
    reports.put(runs)


def alone(trial):
    lw, late = latchwork.Client(trial.url), []
    lw.every(0.1, name="alone")(lambda tick: late.append((time.time() - tick.due.timestamp()) * 1000))
    with lw.running():
        wait_until(lambda: late, "the first tick")
        time.sleep(trial.seconds)
    return {"p50_late_ms": percentile(late[1:], 0.5), "p99_late_ms": percentile(late[1:], 0.99)}


def idle(trial):
    (threads_one, commands_one), (threads, commands) = (_idle(trial, count) for count in (1, trial.size(1000)))
    return {"extra_threads": threads - threads_one, "extra_commands": commands - commands_one}


def _idle(trial, count):
    before = set(threading.enumerate())
    with latchwork.Client(trial.url, namespace=f"idle-{count}") as lw:
        for n in range(count):
            lw.every(86_400 * 365, name=f"job-{n}")(lambda: None)
        with lw.running():
            wait_until(lambda: len(lw.jobs()) == count, "the jobs to be declared")
            time.sleep(1)
            commands = trial.meter.commands_per_second(trial.seconds)
            return len(set(threading.enumerate()) - before), commands
