"""Prometheus metrics. Queues and jobs are few and get a label; lock names and ids are unbounded and get none."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from starlette.responses import Response

from latchwork import AsyncJob, LatchworkError, LockStatus, QueueStats
from latchwork.web._snapshots import Snapshots
from latchwork.web._trouble import has_failed, longest, was_left_out

_QUEUE_GAUGES: dict[str, tuple[str, Callable[[QueueStats], float]]] = {
    "pending": ("Messages that wait, the overdue included.", lambda stats: stats.pending),
    "overdue": ("Pending messages that are due.", lambda stats: stats.overdue),
    "running": ("Messages that are being handled.", lambda stats: stats.running),
    "dead": ("Dead messages.", lambda stats: stats.dead),
    "lateness_seconds": ("How long the oldest overdue message has been due.", lambda stats: stats.lateness),
    "workers": ("Live workers with a handler for the queue.", lambda stats: stats.workers),
    "paused": ("1 if the queue is paused.", lambda stats: stats.paused),
}
_JOB_GAUGES: dict[str, tuple[str, Callable[[AsyncJob], float | None]]] = {
    "declared": ("1 if a live process declares the job.", lambda job: job.declared),
    "paused": ("1 if the job is paused.", lambda job: job.paused),
    "running": ("Runs that are going on.", lambda job: job.running),
    "failed": ("1 if the last run failed or crashed.", has_failed),
    "left_out": ("1 if the latest tick was skipped or missed.", was_left_out),
    "next_run_timestamp_seconds": (
        "When the next run is due.",
        lambda job: job.next_run.timestamp() if job.next_run else None,
    ),
    "last_run_timestamp_seconds": (
        "When the last run was due.",
        lambda job: job.last_run.due.timestamp() if job.last_run else None,
    ),
    "last_run_duration_seconds": (
        "How long the last run took.",
        lambda job: job.last_run.duration if job.last_run else None,
    ),
}


@dataclass
class _Collected:
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


async def scrape(snapshots: Snapshots) -> Response:
    try:
        locks, queues, jobs, workers = await snapshots.promptly(snapshots.everything())
        now = await snapshots.promptly(snapshots.now())
    except LatchworkError:
        metrics = []
    else:
        metrics = [*_of_locks(locks, now), *_of_queues(queues), *_of_jobs(jobs)]
        metrics.append(GaugeMetricFamily("latchwork_workers", "Live workers.", len(workers)))
    up = GaugeMetricFamily("latchwork_up", "1 if the server answers.", bool(metrics))
    return Response(generate_latest(_Collected([up, *metrics])), media_type="text/plain; version=0.0.4")


def _of_locks(locks: list[LockStatus], now: datetime) -> Iterator[Metric]:
    holders = (holder for lock in locks for holder in lock.holders)
    waiters = (waiter for lock in locks for waiter in lock.waiters)
    for name, meaning, value in (
        ("holders", "Leases that are held.", sum(lock.holding for lock in locks)),
        ("waiters", "Waiters for all locks.", sum(lock.waiting for lock in locks)),
        ("longest_hold_seconds", "The age of the oldest lease.", longest(holders, now)),
        ("longest_wait_seconds", "The longest wait going on.", longest(waiters, now)),
    ):
        yield GaugeMetricFamily(f"latchwork_lock_{name}", meaning, value)


def _of_queues(queues: dict[str, QueueStats]) -> Iterator[Metric]:
    for name, (meaning, read) in _QUEUE_GAUGES.items():
        yield _labelled(f"latchwork_queue_{name}", meaning, "queue", {at: read(stats) for at, stats in queues.items()})


def _of_jobs(jobs: list[AsyncJob]) -> Iterator[Metric]:
    for name, (meaning, read) in _JOB_GAUGES.items():  # Prometheus keeps the label "job" for itself
        yield _labelled(f"latchwork_job_{name}", meaning, "name", {job.name: read(job) for job in jobs})


def _labelled(name: str, meaning: str, label: str, values: dict[str, float | None]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family
