"""The measurements. Each is a function from a `Trial` to named figures, and is the same for every library."""

import asyncio
import gc
import inspect
import math
import multiprocessing
import statistics
import time
from dataclasses import dataclass
from types import ModuleType

from ..meter import Meter

FORK = multiprocessing.get_context("fork")
WARM_UP = 0.3  # of the timed window
TASKS = 100


@dataclass(frozen=True)
class Trial:
    library: ModuleType
    meter: Meter
    tuned: bool
    url: str
    direct_url: str  # past the relay, for what is not timed
    seconds: float
    quick: bool

    def size(self, full):
        return full // 50 if self.quick else full


class Log:
    """Numbers that the worker's threads and processes append, and the measuring process reads."""

    def __init__(self, capacity):
        self._values, self._count, self._lock = FORK.RawArray("d", capacity), FORK.RawValue("q"), FORK.Lock()

    def append(self, value):
        self._lock.acquire()  # a `with` on this kind of lock costs more than the rest together
        try:
            self._values[self._count.value] = value
            self._count.value += 1
        finally:
            self._lock.release()

    def __len__(self):
        return self._count.value

    def __getitem__(self, index):
        return self._values[index]


def body(due=0.0):
    """80 bytes as compact JSON."""
    return {"due": f"{due:017.6f}", "note": "x" * 43}


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


def growth(costs, small, large):
    """By how much each of `costs(size)` grows. The sizes take turns, so that the host's drift is not in the ratio."""
    rounds = [(costs(small), costs(large)) for _ in range(7)]
    return {
        f"{name}_growth": statistics.median(of_large[name] / of_small[name] for of_small, of_large in rounds)
        for name in rounds[0][0]
    }


async def throughput(trial, repeat):
    """`await repeat(deadline)` works until then, and returns how many operations it did."""
    for _ in range(2):  # connecting may take up all of the first
        await repeat(time.perf_counter() + trial.seconds * WARM_UP / 2)
    cost = trial.meter.start()
    start = time.perf_counter()
    done = await repeat(start + trial.seconds)
    return {"rate": done / (time.perf_counter() - start), **cost(done)}


async def throughput_of_tasks(trial, task):
    """The same for many tasks at once, each of which runs `await task(number, deadline)`."""

    async def repeat(deadline):
        return sum(await asyncio.gather(*(task(number, deadline) for number in range(TASKS))))

    return await throughput(trial, repeat)


def complete(function, *args):
    """Calls a plain or async function, with no event loop running."""
    result = function(*args)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def fork(function, *args):
    """Completes the function in a new process."""

    def run():
        gc.collect()  # which makes the process copy its pages now, and not while it is timed
        complete(function, *args)

    process = FORK.Process(target=run)
    process.start()
    return process


def wait_until(condition, what, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.01)
