"""Starts the demo's processes, hears what they report, and ends them."""

import json
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

_PATIENCE = 30


class Stalled(Exception):
    """What a scene waited for did not happen."""


class Cast:
    def __init__(self, url: str) -> None:
        self._url = url
        self._processes: dict[int, subprocess.Popen[str]] = {}
        self._cleanup = ExitStack()
        self._inbox: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._events: list[dict[str, Any]] = []

    def start(self, role: str, *arguments: str, pass_fds: Sequence[int] = ()) -> int:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "latchwork._cli.demo.actors", role, self._url, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            pass_fds=pass_fds,
            start_new_session=True,  # Ctrl-C is for the director alone
        )
        self._processes[process.pid] = process
        listener = threading.Thread(target=self._hear, args=[process], daemon=True)
        listener.start()
        self._cleanup.callback(self._end, process, listener)
        self.cue(process.pid)  # to begin, now that it is sure to be ended before its pipes and its server are
        return process.pid

    def cue(self, *pids: int) -> None:
        for pid in pids:
            with suppress(BrokenPipeError):
                print(file=self._processes[pid].stdin, flush=True)

    def kill(self, *pids: int) -> None:
        for pid in pids:
            self._processes[pid].kill()
            self._processes[pid].wait()

    def heard(self, event: str) -> list[dict[str, Any]]:
        while not self._inbox.empty():
            self._events.append(self._inbox.get())
        return [one for one in self._events if one["event"] == event]

    def expect(self, event: str, times: int = 1) -> list[dict[str, Any]]:
        self.until(lambda: len(self.heard(event)) >= times, f'{times} reports of "{event}"')
        return self.heard(event)

    def until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if any((process.poll() or 0) > 0 for process in self._processes.values()):
                raise Stalled(f"a process failed during the wait for {what}")
            if time.monotonic() > deadline:
                raise Stalled(f"waited {_PATIENCE} s in vain for {what}")
            time.sleep(0.01)

    def _end(self, process: subprocess.Popen[str], listener: threading.Thread) -> None:
        with suppress(BrokenPipeError), process:  # which closes its pipes
            self.kill(process.pid)
            listener.join()

    def _hear(self, process: subprocess.Popen[str]) -> None:
        for line in process.stdout or ():
            self._inbox.put({**json.loads(line), "pid": process.pid})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()
