"""Real Python processes that run a module-level function, plain or async, and report back.

    def hold(url, namespace):
        with latchwork.Client(url, namespace=namespace).lock("a") as lease:
            report("held", lease.token)
            listen()

    def test_dead_holder_is_replaced(spawn, url, namespace):
        child = spawn(hold, url, namespace)
        token = child.expect("held")
        child.kill()

Arguments and values are pickled. A child's output goes where the test's does.
"""

import asyncio
import inspect
import multiprocessing.connection
import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.reaper import launch

_ROOT = Path(__file__).parents[2]
parent = None
"""In a child: its end of the pipe."""
_reporting = threading.Lock()


def report(event, value=None):
    """In a child: tell the test that `event` happened. What was reported survives a kill."""
    with _reporting:
        parent.send((event, value))


def listen():
    """In a child: wait for the test's next `tell`, and return its value."""
    return parent.recv()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Child:
    """Runs `function(*args, **kwargs)` in a new interpreter, and kills it on leaving a `with` block.

    `skew` moves the child's wall clock by that many seconds, and `env` adds to its environment. `events` lists every
    `(event, value)` so far. The function's end is reported as "returned" with its result, or "raised" with a traceback.
    """

    def __init__(self, function, /, *args, skew=0, env=None, **kwargs):
        self.events = []
        self._expected = Counter()
        self._changed = threading.Condition()
        self._silent = False
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = self._launch(theirs, env or {})
        self.pid = self.process.pid
        module = sys.modules[function.__module__].__spec__.name  # the real name, also of `__main__`
        self.tell((f"{module}:{function.__qualname__}", args, kwargs, skew))
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def expect(self, event, timeout=30):
        """Wait for the next `event` that no earlier call returned, and return its value."""
        __tracebackhide__ = True
        with self._changed:
            index = self._expected[event]
            self._changed.wait_for(lambda: self._silent or len(self.values(event)) > index, timeout)
            if len(values := self.values(event)) <= index:
                why = "".join(self.values("raised")) or f"its last events: {self.events[-10:]}"
                raise AssertionError(f"child {self.pid} did not report {event!r}; {why}")
            self._expected[event] += 1
            return values[index]

    def values(self, event):
        """The value of each `event` reported so far."""
        return [value for name, value in self.events if name == event]

    def result(self, timeout=30):
        """Wait for the function to return, and return what it did."""
        return self.expect("returned", timeout)

    def tell(self, value=None):
        """Answer the child's `listen()`."""
        self._pipe.send(value)

    def signal(self, number):
        self.process.send_signal(number)

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.wait()

    def wait(self, timeout=30):
        """Wait for the process to end and its last events to arrive, and return its exit status."""
        status = self.process.wait(timeout)
        self._reader.join(2)  # bounded, as a process that it forked may keep the pipe open
        return status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def _launch(self, pipe, env):
        path = os.pathsep.join([str(_ROOT), str(_ROOT / "src")])  # this checkout's library, whichever is installed
        return launch(
            [sys.executable, "-c", f"import {__name__} as child; child.main({pipe.fileno()})"],
            pass_fds=[pipe.fileno()],
            env={**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1", **env},
        )

    def _read(self):
        with suppress(EOFError, OSError):
            while True:
                event = self._pipe.recv()
                with self._changed:
                    self.events.append(event)
                    self._changed.notify_all()
        with self._changed:
            self._silent = True
            self._changed.notify_all()


def main(descriptor):
    """A child's life, given its end of the pipe."""
    global parent
    os.set_inheritable(descriptor, False)
    parent = multiprocessing.connection.Connection(descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a run in the background inherits "ignore"
    try:
        name, args, kwargs, skew = listen()
        if skew:
            import time_machine  # here, because it imports pytest, which is slow

            time_machine.travel(time.time() + skew).start()
        result = pkgutil.resolve_name(name)(*args, **kwargs)
        report("returned", asyncio.run(result) if inspect.iscoroutine(result) else result)
    except BaseException:
        report("raised", traceback.format_exc())
        raise
