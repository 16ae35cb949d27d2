"""The rate limiter."""

import time

from . import throughput, throughput_of_tasks

PER_SECOND = 1_000_000  # never reached, so every call is admitted and writes


async def serial(trial):
    try_acquire = trial.library.limiter(trial.url, trial.tuned, PER_SECOND)

    async def repeat(deadline):
        done = 0
        while time.perf_counter() < deadline:
            done += bool(try_acquire())
        return done

    return await throughput(trial, repeat)


async def from_tasks(trial):
    try_acquire = trial.library.async_limiter(trial.url, trial.tuned, PER_SECOND)

    async def task(number, deadline):
        done = 0
        while time.perf_counter() < deadline:
            if await try_acquire():
                done += 1
        return done

    return await throughput_of_tasks(trial, task)
