"""Schedules as data: very many at rest, and many that fall due together. Each library has sizes that it can bear."""

import math
import mmap
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

from ..adapters import ZONES
from . import FORK, fork, growth, wait_until

PAGE = 100


def _customer(number):
    return number, number % 24, number // 24 % 4 * 15, ZONES[number // 96 % len(ZONES)]


def stock(trial):
    meter, kind = trial.meter, trial.library.Schedules
    stocks, workers, slowest = [], [], []
    meter.watch_scripts()
    for database, count in enumerate(map(trial.size, (kind.SMALL, kind.LARGE))):
        url = urlsplit(trial.url)._replace(path=f"/{database}").geturl()
        schedules = kind(url)
        schedules.save(*_customer(0))
        slowest.append(meter.slowest_script_ms())
        empty, began = meter.memory(), time.perf_counter()
        schedules.save_many(map(_customer, range(count)))
        rate = count / (time.perf_counter() - began)
        slowest.append(meter.slowest_script_ms())
        size = (meter.memory() - empty) / count
        stocks.append((schedules, count))
        workers.append(_idle_worker_kb(trial, url))
    return {
        "schedules": count,
        "rate": rate,
        "bytes": size,
        **growth(lambda stock: _costs(meter, *stock), *stocks),
        "worker_growth_kb": max(0, workers[1] - workers[0]),
        **_if_it_has_scripts(max(*slowest, meter.slowest_script_ms())),
    }


def _if_it_has_scripts(slowest_ms):
    return {"slowest_script_ms": slowest_ms} if slowest_ms else {}


def _costs(meter, schedules, count):
    spread = range(1, count, max(1, count // 100))  # all over the index, not in one warm corner of it
    return {
        "remove": meter.time_of_each(schedules.remove, spread),
        "save": meter.time_of_each(lambda number: schedules.save(*_customer(number)), spread),
        "list": meter.time_of_each(schedules.page, [PAGE] * 3),
    }


def _idle_worker_kb(trial, url):
    """By how much a forked process grows from becoming a worker."""
    before = _resident_kb("self")
    worker = fork(lambda: trial.library.Schedules(url).serve(lambda number: None))
    time.sleep(trial.seconds)
    grown = _resident_kb(worker.pid) - before
    worker.terminate()
    return grown


def _resident_kb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE / 1000


def due(trial):
    count = trial.size(trial.library.Schedules.DUE)
    runs, last_at = FORK.RawArray("B", count), FORK.RawValue("d")

    def handle(number):
        runs[number] += 1
        last_at.value = time.time()

    at = math.ceil(time.time() + (4 if trial.quick else trial.seconds))
    trial.library.Schedules(trial.url).save_due(range(count), datetime.fromtimestamp(at, UTC))
    fork(lambda: trial.library.Schedules(trial.url).serve(handle))
    if time.time() > at - 1:
        raise TimeoutError("the schedules fell due before the worker had time to start")
    trial.meter.watch_scripts()
    trial.meter.slowest_script_ms()
    cost = trial.meter.start()
    wait_until(lambda: last_at.value and time.time() > last_at.value + 2, "the runs to end", timeout=200)
    return {
        "schedules": count,
        "rate": sum(runs) / (last_at.value - at),
        "doubled": sum(times > 1 for times in runs),
        "missed": bytes(runs).count(0),
        **_if_it_has_scripts(trial.meter.slowest_script_ms()),
        **cost(count),
    }
