"""The measurements. Each is a function from a `Trial` to named figures, and is the same for every library."""

import asyncio
import inspect
import math
import multiprocessing
import time
from dataclasses import dataclass
from types import ModuleType

from ..meter import Meter

FORK = multiprocessing.get_context("fork")
WARM_UP = 0.2  # of the timed window


@dataclass(frozen=True)
class Trial:
    library: ModuleType
    tuned: bool
    url: str
    direct_url: str  # past the relay, for what is not timed
    meter: Meter
    seconds: float
    quick: bool

    def size(self, full):
        return full // 50 if self.quick else full


def body(due=0.0):
    """80 bytes as compact JSON."""
    return {"due": f"{due:017.6f}", "note": "x" * 43}


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


async def throughput(trial, repeat):
    """`await repeat(deadline)` works until then, and returns how many operations it did."""
    await repeat(time.perf_counter() + trial.seconds * WARM_UP)
    cost = trial.meter.start()
    start = time.perf_counter()
    done = await repeat(start + trial.seconds)
    return {"rate": done / (time.perf_counter() - start), **cost(done)}


def fork(function, *args):
    """Runs a plain or async function in a new process. Call it with no event loop running."""

    def run():
        if inspect.iscoroutine(result := function(*args)):
            asyncio.run(result)

    process = FORK.Process(target=run)
    process.start()
    return process


def wait_until(condition, what, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.01)
