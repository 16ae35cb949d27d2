"""A handler with `process=True` that dies, hangs and starts daemons, and the rules for how long those may live.

Its messages are on record like any others, so the rules for messages hold for them too.
"""

import os
import signal
import time
from functools import cache

from chaos.history import Recorder, now

QUEUE = "children"
FATES = {"succeed": 120, "die once": 2, "hang once": 2, "leave a daemon": 1}
"""Deaths are few, as the next child's start costs as much as several hundred operations."""
TIMEOUT = 0.5
KILLING = 3
"""For how long a process may still be seen once it should be killed, on a machine as busy as a chaos run makes it."""

_recorder = cache(Recorder)


def handle(folder, who, message):
    record, fate, began = _recorder(folder, who), message.body["fate"], now()
    done = not (fate.endswith("once") and message.attempt == 1)
    record("message", "handle", message.id, due=message.body["due"], attempt=message.attempt, done=done)
    record("child", "begin", who, at=began)

    def live(kind, interval):
        while now() < began + 120:
            record("child", kind, who, began=began, id=message.id)
            time.sleep(interval)

    if fate == "leave a daemon":
        _start_daemon(lambda: live("daemon", 1))
    elif not done:
        _start_daemon(lambda: live("doomed", 0.05))
        if fate == "hang once":
            live("doomed", 0.05)
        os.kill(os.getpid(), signal.SIGKILL)


def _start_daemon(function):
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            function()
    finally:
        os._exit(0)


def is_expected(record):
    """Whether a log record tells of one of these deaths."""
    return getattr(record, "queue", None) == QUEUE and isinstance(record.exc_info[1], ChildProcessError | TimeoutError)


def survivors(case):
    """A rule of the checker. A worker has one child at a time, so what a killed run left must die before the next."""
    for who, events in case.subjects("child"):
        kills = (fault.until for fault in case.faults if (fault.subject, fault.kind) == (who, "kill client"))
        killed_by, last_begin = next(kills, float("inf")), float("-inf")
        for event in events:
            if event.kind == "begin":
                last_begin = event.at
                continue
            evidence = f"{event.id} on {who}: begun at {event.began:.4f}, and alive at {event.at:.4f}"
            if event.at > killed_by + KILLING:
                yield "child outlived its worker", evidence
            elif event.kind == "doomed" and event.began < last_begin:
                yield "run beside a killed one", evidence
            elif event.kind == "doomed" and event.at > event.began + TIMEOUT + KILLING:
                yield "overrun not killed", evidence
