"""Checks the server and what is on it, and gives the fix for each fault."""

import dataclasses
import shlex
import statistics
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated

import typer

from latchwork import Client, LatchworkError, LockTimeout
from latchwork._cli import output
from latchwork._cli.command import Options
from latchwork._core.plurals import counted
from latchwork._redis import health
from latchwork._redis.health import Finding

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_SLOW = 0.05
_SUBSCRIBED_WITHIN = 3


def doctor(
    options: Options, strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")] = False
) -> None:
    """Check the server, the queues and the jobs, and give the fixes."""
    findings = list(_examine(options))
    if options.json:
        output.json_array(findings)
    else:
        output.table(["", "", ""], (row for finding in findings for row in _rows(finding)))
    if any(finding.status == "fail" or (strict and finding.status == "warn") for finding in findings):
        raise typer.Exit(1)


def _rows(finding: Finding) -> Iterator[list[output.Cell]]:
    yield [output.styled(finding.status, _COLOURS[finding.status]), finding.check, finding.detail]
    if finding.fix:
        yield ["", "", output.styled(f"Fix: {finding.fix}", "bold")]


def _examine(options: Options) -> Iterator[Finding]:
    with dataclasses.replace(options, allow_eviction=True).client() as lw:  # to report eviction, not stop at it
        try:
            servers = lw.servers()
        except LatchworkError as error:
            if "does not allow WAIT" not in str(error):
                yield Finding("server", "fail", str(error), "check --url or LATCHWORK_URL, and that the server is up")
                return
            yield Finding("wait", "fail", str(error), "if it has no WAIT, give every client replicas=0 (--replicas 0)")
            yield from _examine(dataclasses.replace(options, replicas=0))
            return
        probes: list[Finding] = []
        # A server that is only full still takes locks.
        if not any(server.refusal and not server.refusal.startswith("OOM") for server in servers):
            probes += _until_one_fails(lw, permissions=_permissions, latency=_latency)
            with suppress(LatchworkError):  # the probes have waited for any replica that is about to be excused
                servers = lw.servers()
        for server in servers:
            for finding in health.examine(server, allow_eviction=options.allow_eviction):
                where = f"{server.address}: " if len(servers) > 1 else ""
                yield dataclasses.replace(finding, detail=where + finding.detail)
        yield from probes
        yield from _until_one_fails(lw, queues=_queues, jobs=_jobs, workers=_workers, outbox=_outboxes)


def _until_one_fails(lw: Client, **checks: Callable[[Client], Iterator[Finding]]) -> Iterator[Finding]:
    for name, check in checks.items():
        try:
            yield from check(lw)
        except LatchworkError as error:
            acl = f"give this user ~{lw.namespace}:* &{lw.namespace}:* +@all -@dangerous +info"
            yield Finding(name, "fail", str(error), acl if "ACL" in str(error) else "mend that, and look again")
            return


def _permissions(lw: Client) -> Iterator[Finding]:
    lock = lw.lock(f"doctor:{uuid.uuid4()}", wait=0.3)
    with lock.acquire(), suppress(LockTimeout):
        lock.acquire()
    # A script needs write access to each key that it names, so this tests a send's keys and leaves no queue behind.
    lw.queue("doctor").stats()
    if not _may_subscribe(lw):
        detail = f"could not subscribe within {_SUBSCRIBED_WITHIN} s, so waiters and workers wake late"
        yield Finding(
            "permissions", "warn", detail, f"if the servers are up, give this user +@pubsub &{lw.namespace}:*"
        )
    else:
        yield Finding("permissions", "ok", "took a lock, waited for it and released it; may use queues")


def _may_subscribe(lw: Client) -> bool:
    """A client that may not still works, so no call's outcome tells."""
    session, is_subscribed = lw._hub.session(), threading.Event()
    session.wakeups.watch(session.prefix + b":doctor", b"doctor", is_subscribed.set)
    return is_subscribed.wait(_SUBSCRIBED_WITHIN)


def _latency(lw: Client) -> Iterator[Finding]:
    lock, times = lw.lock(f"doctor:{uuid.uuid4()}"), []
    for _ in range(9):
        started = time.perf_counter()
        with lock:
            times.append(time.perf_counter() - started)
    median = statistics.median(times)
    detail = f"{median * 1000:.1f} ms to take a free lock (median of {len(times)})"
    if median > _SLOW:
        yield Finding("latency", "warn", detail, "move nearer to the server, and look at its SLOWLOG and its disk")
    else:
        yield Finding("latency", "ok", detail)


def _queues(lw: Client) -> Iterator[Finding]:
    queues, findings = lw.queues(), []
    for queue in queues:
        stats, name, typed = queue.stats(), f'"{queue.name}"', shlex.quote(queue.name)
        if stats.paused:
            findings.append(Finding("queues", "warn", f"{name} is paused", f"latchwork resume --queue {typed}"))
        overdue = stats.overdue + stats.schedules_due
        if not stats.workers and (stats.pending or stats.schedules):
            schedules = f"{counted(stats.schedules, 'schedule')}, " if stats.schedules else ""
            detail = f"{name} has no worker: {schedules}{stats.pending:,} pending, {overdue:,} overdue"
            fix = "start its handler: latchwork run MODULE:ATTR"
            findings.append(Finding("queues", "fail" if stats.is_unattended else "warn", detail, fix))
        if stats.workers and not stats.paused and stats.is_behind:
            detail = f"{name} is {output.span(stats.lateness)} late: {overdue:,} overdue"
            fix = f"raise its concurrency or rate, or see what hangs with latchwork messages {typed} --state running"
            findings.append(Finding("queues", "warn", detail, fix))
        for number, noun in (stats.halted, "halted key"), (stats.stuck, "stuck key"):
            if number:
                detail = f"{name} has {counted(number, noun)}"
                findings.append(Finding("queues", "warn", detail, f"see which with latchwork keys {typed} --troubled"))
        if stats.schedules_broken:
            detail = f"{name} has {counted(stats.schedules_broken, 'broken schedule')}"
            findings.append(Finding("queues", "fail", detail, f"see why with latchwork schedules {typed} --broken"))
        if stats.dead:
            detail = f"{name} has {counted(stats.dead, 'dead message')}"
            findings.append(Finding("queues", "warn", detail, f"see why with latchwork messages {typed} --state dead"))
    yield from findings or [Finding("queues", "ok", f"{counted(len(queues), 'queue')}, none left waiting")]


def _jobs(lw: Client) -> Iterator[Finding]:
    jobs, findings = lw.jobs(), []
    for job in jobs:
        name, typed = f'"{job.name}"', shlex.quote(job.name)
        if not job.declared:
            fix = f"start a worker that does, or latchwork forget {typed}"
            findings.append(Finding("jobs", "fail", f"no live process declares {name}, so it does not fire", fix))
        if job.paused:
            findings.append(Finding("jobs", "warn", f"{name} is paused", f"latchwork resume --job {typed}"))
        if job.last_run and job.last_run.status in ("failed", "crashed"):
            detail = f"the last run of {name} {job.last_run.status}"
            findings.append(Finding("jobs", "warn", detail, f"see why with latchwork jobs {typed}"))
    yield from findings or [Finding("jobs", "ok", f"{counted(len(jobs), 'job')}, none undeclared")]


def _workers(lw: Client) -> Iterator[Finding]:
    for worker in lw.workers():
        where = f"{worker.host} (pid {worker.pid})"
        if worker.stalled:
            fix = "see its log for the code that blocks, and move that to a plain function"
            yield Finding("workers", "warn", f"the event loop of {where} is stalled", fix)
        for run in worker.long_runs:
            what = f'the job "{run.job}"' if run.job else f'message "{run.message_id}" of "{run.queue}"'
            detail = f"{what} has run on {where} for {output.span(output.age(run.since))}, far longer than the others"
            yield Finding("workers", "warn", detail, "give it a timeout, with process=True if it is a plain function")


def _outboxes(lw: Client) -> Iterator[Finding]:
    for outbox in lw.outboxes():
        name, waiting = f'the outbox of "{outbox.database}"', counted(outbox.waiting, "row")
        if outbox.waiting and not outbox.has_relay:
            fix = "start a worker of the application that has the outbox; any of them relays"
            yield Finding("outbox", "fail", f"{name} has {waiting} waiting, and no relay", fix)
        elif outbox.is_behind:
            detail = f"{name} is {output.span(outbox.lateness)} late, with {waiting} waiting"
            yield Finding("outbox", "warn", detail, "look for the cause in the workers' logs")
        elif not outbox.set_aside:
            yield Finding("outbox", "ok", f"{name} has {waiting} waiting")
        if outbox.set_aside:
            detail = f"{name} has {counted(outbox.set_aside, 'row')} set aside"
            fix = "see why with SELECT id, queue, error FROM latchwork_outbox WHERE set_aside"
            yield Finding("outbox", "warn", detail, fix)
