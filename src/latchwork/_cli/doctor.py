"""Checks the server and what is on it, and gives the fix for each fault."""

import dataclasses
import logging
import shlex
import statistics
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from logging.handlers import BufferingHandler
from typing import Literal

import typer

from latchwork import Client, LatchworkError, LockTimeout, ServerInfo
from latchwork._cli import output
from latchwork._cli.command import Options

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_SLOW = 0.05
_NEARLY_FULL = 0.9


@dataclasses.dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str | None = None


def doctor(options: Options) -> None:
    """Check the server, the queues and the jobs, and give the fixes."""
    with dataclasses.replace(options, allow_eviction=True).client() as lw:  # to report eviction, not stop at it
        findings = list(_examine(lw, options))
    if options.json:
        output.json_array(findings)
    else:
        output.table(["", "", ""], (row for finding in findings for row in _rows(finding)))
    if any(finding.status == "fail" for finding in findings):
        raise typer.Exit(1)


def _rows(finding: Finding) -> Iterator[list[output.Cell]]:
    yield [output.styled(finding.status, _COLOURS[finding.status]), finding.check, finding.detail]
    if finding.fix:
        yield ["", "", output.styled(f"Fix: {finding.fix}", "bold")]


def _examine(lw: Client, options: Options) -> Iterator[Finding]:
    try:
        servers = lw.servers()
    except LatchworkError as error:
        yield Finding("server", "fail", str(error), "check --url or LATCHWORK_URL, and that the server is up")
        return
    for server in servers:
        for finding in _server(server, options.allow_eviction):
            where = f"{server.address}: " if len(servers) > 1 else ""
            yield dataclasses.replace(finding, detail=where + finding.detail)
    for name, check in {"permissions": _permissions, "latency": _latency, "queues": _queues, "jobs": _jobs}.items():
        try:
            yield from check(lw)
        except LatchworkError as error:
            acl = f"give this user ~{lw.namespace}:* &{lw.namespace}:* +@all -@dangerous +info"
            yield Finding(name, "fail", str(error), acl if "ACL" in str(error) else "mend that, and look again")
            return


def _server(server: ServerInfo, allow_eviction: bool) -> Iterator[Finding]:
    info = server.info
    if not info:
        yield Finding("server", "warn", "it gave no INFO, so it was not checked", "see that it is up and allows +info")
        return
    product = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info.get('redis_version')}"
    yield Finding("version", "ok", f"{product}, {server.topology}")
    yield _persistence(server)
    yield _eviction(server, allow_eviction)
    limit, used = int(info.get("maxmemory", 0)), int(info.get("used_memory", 0))
    if limit and used > _NEARLY_FULL * limit:
        yield Finding("memory", "warn", f"{used / limit:.0%} is in use", "raise maxmemory, or drain the backlog")
    yield _replicas(server)


def _persistence(server: ServerInfo) -> Finding:
    if "err" in (server.info.get("aof_last_write_status"), server.info.get("rdb_last_bgsave_status")):
        return Finding("persistence", "fail", "the last write to disk failed", "free disk space; see the server's log")
    if server.info.get("aof_enabled") == "1":
        return Finding("persistence", "ok", "the append-only file is on")
    detail = "no append-only file: a restart loses messages and locks"
    return Finding("persistence", "warn", detail, "CONFIG SET appendonly yes, and the same in its conf file")


def _eviction(server: ServerInfo, is_allowed: bool) -> Finding:
    policy = server.info.get("maxmemory_policy", "noeviction")
    if policy == "noeviction" or server.info.get("maxmemory") == "0":
        return Finding("eviction", "ok", "no key can be evicted")
    fix = "CONFIG SET maxmemory-policy noeviction"
    if policy.startswith("volatile"):
        return Finding("eviction", "warn", f"{policy} can delete plain locks, though nothing else", fix)
    return Finding("eviction", "warn" if is_allowed else "fail", f"{policy} can delete locks and messages", fix)


def _replicas(server: ServerInfo) -> Finding:
    connected = int(server.info.get("connected_slaves", 0))
    detail = f"{connected} connected, and {server.replicas} must confirm each write"
    if connected < server.replicas:
        return Finding("replicas", "fail", detail, "bring the missing replicas back, or lower replicas=")
    if connected and not server.replicas:
        return Finding("replicas", "warn", detail, "let them finish their sync, and do not set replicas=0")
    if not connected and server.topology != "single":
        return Finding("replicas", "warn", "none, so there can be no failover", "add a replica")
    return Finding("replicas", "ok", detail if connected else "none, so no write waits")


def _permissions(lw: Client) -> Iterator[Finding]:
    # A client that may not subscribe works, slowly, and says so in its log.
    logger, warnings = logging.getLogger("latchwork"), BufferingHandler(1000)
    logger.addHandler(warnings)
    try:
        lock = lw.lock(f"doctor:{uuid.uuid4()}", wait=0.3)
        with lock.acquire(), suppress(LockTimeout):
            lock.acquire()
    finally:
        logger.removeHandler(warnings)
    # A script needs write access to each key that it names, so this tests a send's keys and leaves no queue behind.
    lw.queue("doctor").stats()
    if any("subscribe" in record.getMessage() for record in warnings.buffer):
        detail = "this user may not subscribe, so waiters and workers wake late"
        yield Finding("permissions", "warn", detail, f"give this user +@pubsub &{lw.namespace}:*")
    else:
        yield Finding("permissions", "ok", "took a lock, waited for it and released it; may use queues")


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
        if not stats.workers and stats.pending:
            detail = f"{name} has no worker: {stats.pending:,} pending, {stats.overdue:,} overdue"
            fix = "start its handler: latchwork run MODULE:ATTR"
            findings.append(Finding("queues", "fail" if stats.is_unattended else "warn", detail, fix))
        if stats.workers and not stats.paused and stats.is_behind:
            detail = f"{name} is {output.span(stats.lateness)} late: {stats.overdue:,} overdue"
            fix = f"raise its concurrency or rate, or see what hangs with latchwork messages {typed} --state running"
            findings.append(Finding("queues", "warn", detail, fix))
        if stats.dead:
            detail = f"{name} has {output.counted(stats.dead, 'dead message')}"
            findings.append(Finding("queues", "warn", detail, f"see why with latchwork messages {typed} --state dead"))
    yield from findings or [Finding("queues", "ok", f"{output.counted(len(queues), 'queue')}, none left waiting")]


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
    yield from findings or [Finding("jobs", "ok", f"{output.counted(len(jobs), 'job')}, none undeclared")]
