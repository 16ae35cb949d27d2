"""Runs in child processes, one for each core: empty ones, CPU-bound ones, and ones that overrun their limit."""

import os
import struct
import tempfile
import time
from functools import cache
from pathlib import Path

from . import fork, wait_until

PROCESSES = os.cpu_count()
LIMIT = 1
_NOTE = struct.Struct("dq")


def work(body):
    """Notes the time in a file: a child may share no memory with the process that measures."""
    if body["kind"] == "cpu":
        sum(number * number for number in range(400_000))
    while body["kind"] == "overrun":  # in Python, since Dramatiq cannot stop a call into C
        _note(body["log"], body["number"])
        time.sleep(0.005)
    _note(body["log"], os.getpid())


def empty(trial):
    return _rate(trial, "empty", 12_000)


def cpu(trial):
    return _rate(trial, "cpu", 150 * PROCESSES)


def _rate(trial, kind, count):
    """From when every child has done a run."""
    with tempfile.NamedTemporaryFile() as log:
        fork(trial.library.serve_in_children, trial.url, [{"kind": kind, "log": log.name}] * count, PROCESSES, None)
        wait_until(lambda: len({pid for _, pid in _notes(log.name)}) >= PROCESSES, "every child to start", 90)
        time.sleep(trial.seconds)
        notes = sorted(_notes(log.name))
    start = max({pid: at for at, pid in reversed(notes)}.values())
    times = [at for at, _ in notes if at > start]
    return {"rate": len(times) / (times[-1] - start)}


def overrun(trial):
    """The longest that any run went on past its limit."""
    with tempfile.NamedTemporaryFile() as log:
        bodies = [{"kind": "overrun", "log": log.name, "number": number} for number in range(2 * PROCESSES)]
        fork(trial.library.serve_in_children, trial.url, bodies, PROCESSES, LIMIT)
        wait_until(lambda: len({number for _, number in _notes(log.name)}) == len(bodies), "every run to start", 90)
        wait_until(lambda: max(_notes(log.name))[0] < time.time() - 0.5, "every run to end")
        notes = sorted(_notes(log.name))
    first, last = ({number: at for at, number in order} for order in (reversed(notes), notes))
    return {"overrun_ms": max(last[number] - first[number] - LIMIT for number in first) * 1000}


def _note(path, who):
    os.write(_opened(path), _NOTE.pack(time.time(), who))


@cache
def _opened(path):
    return os.open(path, os.O_WRONLY | os.O_APPEND)


def _notes(path):
    data = Path(path).read_bytes()
    return list(_NOTE.iter_unpack(data[: len(data) - len(data) % _NOTE.size]))
