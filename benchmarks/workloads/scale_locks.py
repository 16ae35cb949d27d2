"""latchwork's locks in large numbers."""

import asyncio
import itertools
import time

import latchwork

from . import TASKS


def held(trial):
    lw = latchwork.Client(trial.url)
    count = trial.size(100_000)
    leases = [lw.lock(f"held:{n}").acquire() for n in range(count)]
    cpu = time.process_time()
    time.sleep(trial.seconds)  # longer than the ttl, so only renewal can keep them
    cpu = time.process_time() - cpu
    kept = min(sum(lease.held for lease in leases), len(lw.locks()))
    return {"lost": count - kept, "cpu_percent": cpu / trial.seconds * 100}


async def waiters(trial):
    async with latchwork.AsyncClient(trial.url) as lw:
        _, *short, long = [await _line(trial, lw, length) for length in (10, 100, 100, 100, trial.size(5000))]

    def growth(figure):
        return long[figure] / sorted(line[figure] for line in short)[1]

    return {**long, "hand_over_growth": growth("hand_over_us"), "server_growth": growth("server_us")}


async def _line(trial, lw, length):
    lock, served, tasks = lw.lock("line"), [], []

    async def wait(place):
        async with lock:
            served.append(place)

    async with lock:
        for place in range(length):
            tasks.append(asyncio.create_task(wait(place)))
            await asyncio.sleep(0.001)  # many round trips, so they arrive in this order
        async with asyncio.timeout(30):
            while (await lock.status()).waiting < length:  # noqa: ASYNC110 (the server has no event for this)
                await asyncio.sleep(0.01)
        cost, start = trial.meter.start(), time.perf_counter()
    await asyncio.gather(*tasks)
    return {
        "hand_over_us": (time.perf_counter() - start) / length * 1e6,
        "out_of_order": sum(later < earlier for earlier, later in itertools.pairwise(served)),
        **cost(length),
    }


async def names(trial):
    async with latchwork.AsyncClient(trial.url) as lw:

        async def use(numbers):
            for n in numbers:
                async with lw.lock(f"once:{n}"):
                    pass

        await use(range(-200, 0))  # loads the scripts and makes the keys that stay
        before = trial.meter.memory()
        numbers = iter(range(trial.size(1_000_000)))
        await asyncio.gather(*(use(numbers) for _ in range(TASKS)))
        at_once = trial.meter.memory()
        await asyncio.sleep(trial.seconds if at_once > before + 100_000 else 0)
        return {"left_at_once_kb": (at_once - before) / 1000, "left_kb": (trial.meter.memory() - before) / 1000}
