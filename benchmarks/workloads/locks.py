"""Locks, free and contended."""

import itertools
import time

from . import FORK, fork, percentile, throughput, throughput_of_tasks

PROCESSES = 8
HOLD = 0.001


def free(trial):
    return _take_and_release(trial, trial.library.locks(trial.url, trial.tuned), "bench")


def several(trial):
    return _take_and_release(trial, trial.library.lock_all(trial.url, trial.tuned), [f"bench:{n}" for n in range(10)])


def _take_and_release(trial, lock, name):
    async def repeat(deadline):
        done = 0
        while time.perf_counter() < deadline:
            with lock(name):
                done += 1
        return done

    return throughput(trial, repeat)


async def free_async(trial):
    lock = trial.library.async_locks(trial.url, trial.tuned)

    async def task(number, deadline):
        name, done = f"bench:{number}", 0
        while time.perf_counter() < deadline:
            async with lock(name):
                done += 1
        return done

    return await throughput_of_tasks(trial, task)


def contended(trial):
    ready, reports = FORK.Barrier(PROCESSES + 1, timeout=30), FORK.Queue()
    for n in range(PROCESSES):
        fork(_contend, trial, f"warm-up:{n}", ready, reports)
    ready.wait()
    cost = trial.meter.start()
    counts, turns = zip(*(reports.get(timeout=trial.seconds + 30) for _ in range(PROCESSES)), strict=True)
    turns = sorted(itertools.chain(*turns))
    if any(later - earlier < HOLD for (earlier, _), (later, _) in itertools.pairwise(turns)):
        raise RuntimeError("two processes held the lock at once")
    waits = [wait * 1000 for _, wait in turns]
    return {
        "rate": sum(counts) / trial.seconds,
        "p99_wait_ms": percentile(waits, 0.99),
        "worst_wait_ms": max(waits),
        "fairness": sum(counts) ** 2 / (PROCESSES * sum(count**2 for count in counts)),
        **cost(len(waits)),
    }


def _contend(trial, own_name, ready, reports):
    lock = trial.library.locks(trial.url, trial.tuned)
    for name in (own_name, "bench"):  # the second meets the others, which warms up the waiting too
        with lock(name):
            time.sleep(HOLD)
    ready.wait()
    count, turns = 0, []
    end = time.perf_counter() + trial.seconds
    while (asked := time.perf_counter()) < end:
        with lock("bench"):
            granted = time.perf_counter()
            time.sleep(HOLD)
        turns.append((granted, granted - asked))
        count += granted < end  # a starved process gets its turn when the others stop: a wait, but no throughput
    reports.put((count, turns))
