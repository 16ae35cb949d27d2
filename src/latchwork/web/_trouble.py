"""What is wrong with a server, a lock, a queue or a job, in words for the person on call."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from latchwork import AsyncJob, Holder, LockStatus, OutboxStatus, QueueStats, ServerInfo, Waiter, WorkerInfo
from latchwork._core.headlines import headline
from latchwork._core.plurals import counted
from latchwork._redis import health

_TOO_LONG = 30
_EVENTS = ("replicas", "data", "clock", "memory")
"""The checks whose warnings say that something has happened. The others are advice on settings."""


class Trouble(Struct, frozen=True, omit_defaults=True):
    severity: Literal["error", "warning"]
    text: str
    see: Literal["dead", "running", "keys", "schedules"] | None = None
    """Which part of a queue's page has the remedy."""
    age: float | None = None
    """The seconds that the text speaks of, so that a page can add the clock time."""


def rank(troubles: Iterable[Trouble]) -> int:
    """Sorts errors first, then warnings, then what is well."""
    return min((trouble.severity == "warning" for trouble in troubles), default=2)


def longest(processes: Iterable[Holder | Waiter], now: datetime) -> float:
    return (now - min((process.since for process in processes), default=now)).total_seconds()


def has_failed(job: AsyncJob) -> bool:
    return job.last_run is not None and job.last_run.status in ("failed", "crashed")


def was_left_out(job: AsyncJob) -> bool:
    """Whether the latest tick that has an outcome did not run."""
    return bool(job.history) and job.history[0].status in ("skipped", "missed")


def of_server(server: ServerInfo, *, urgent: bool = False) -> Iterator[Trouble]:
    for finding in health.examine(server, allow_eviction=True):
        if finding.status == "fail" or (finding.status == "warn" and (finding.check in _EVENTS or not urgent)):
            yield Trouble("error" if finding.status == "fail" else "warning", f"{finding.check}: {finding.detail}")


def of_lock(lock: LockStatus, now: datetime) -> Iterator[Trouble]:
    if lock.waiters and (waited := longest(lock.waiters, now)) >= _TOO_LONG:
        behind = f", behind {lock.holders[0].host} (pid {lock.holders[0].pid})" if lock.holders else ""
        yield Trouble("error", f"{lock.waiting:,} waiting for up to {_span(waited)}{behind}", age=waited)
    if any(holder.revoked for holder in lock.holders):
        yield Trouble("warning", "Revoked, and its holder has not let go yet")


def of_queue(stats: QueueStats) -> Iterator[Trouble]:
    overdue = stats.overdue + stats.schedules_due
    backlog = f"{overdue:,} overdue, the oldest by {_span(stats.lateness)}"
    if stats.paused:
        yield Trouble("warning", f"Paused, with {backlog}" if stats.lateness else "Paused", age=stats.lateness or None)
    elif stats.is_unattended:
        yield Trouble("error", f"No worker: {backlog}", age=stats.lateness)
    elif stats.is_behind:
        yield Trouble("error", f"Falling behind: {backlog}", age=stats.lateness)
    if lost := stats.abandoned:
        yield Trouble("error", f"{counted(lost, 'run')} crashed, and no worker has taken over", "running")
    if stats.halted:
        yield Trouble("error", f"{counted(stats.halted, 'key')} halted by a dead message", "keys")
    if stats.stuck:
        yield Trouble("error", f"{counted(stats.stuck, 'key')} stuck on one message for over an hour", "keys")
    if broken := stats.schedules_broken:
        yield Trouble("error", f"{counted(broken, 'schedule')} that a worker could not evaluate", "schedules")
    if stats.dead:
        yield Trouble("error", counted(stats.dead, "dead message"), "dead")


def of_outbox(outbox: OutboxStatus) -> Iterator[Trouble]:
    backlog = f"{outbox.waiting:,} waiting, the oldest for {_span(outbox.lateness)}"
    if outbox.waiting and not outbox.has_relay:
        yield Trouble("error", f"No relay: {backlog}", age=outbox.lateness)
    elif outbox.is_behind:
        yield Trouble("error", f"Falling behind: {backlog}", age=outbox.lateness)
    if outbox.set_aside:
        yield Trouble("error", f"{counted(outbox.set_aside, 'row')} set aside")


def of_job(job: AsyncJob) -> Iterator[Trouble]:
    if job.paused:
        yield Trouble("warning", "Paused")
    elif not job.declared:
        yield Trouble("error", "No live process declares it, so it does not fire")
    if job.last_run and has_failed(job):
        cause = headline(job.last_run)[:200]
        yield Trouble("error", f"The last run {job.last_run.status}" + (cause and f": {cause}"))
    if was_left_out(job):
        yield Trouble("warning", f"The latest tick was {job.history[0].status}")


def of_worker(worker: WorkerInfo) -> Iterator[Trouble]:
    if worker.stalled:
        yield Trouble("error", "Stalled: its event loop is blocked, so it starts nothing. Its log has the stack")


def of_long_runs(workers: Iterable[WorkerInfo], now: datetime) -> Iterator[tuple[str, str, Trouble]]:
    """With the kind and name of the queue or job that each belongs to."""
    for worker in workers:
        for run in worker.long_runs:
            what = "A run" if run.job else f'The message "{run.message_id}"'
            age = (now - run.since).total_seconds()
            text = f"{what} has run for {_span(age)} on {worker.host} (pid {worker.pid}), far longer than the others"
            yield (
                "job" if run.job else "queue",
                run.job or run.queue or "",
                Trouble("warning", text, None if run.job else "running", age),
            )


def _span(seconds: float) -> str:
    for size, unit in (86400, "d"), (3600, "h"), (60, "min"):
        if seconds >= 2 * size:
            return f"{int(seconds // size)} {unit}"
    return f"{int(seconds)} s"
