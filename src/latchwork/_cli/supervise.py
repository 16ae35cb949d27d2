"""Our side of a command that runs under a lease: start its guard, and keep telling it how long the lease has left."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import psutil

from latchwork import Lease
from latchwork._cli import guard

_MARK = "LATCHWORK_GUARD"


class Supervised:
    def __init__(self, lease: Lease, ttl: float) -> None:
        self._lease = lease
        # A lease that is being renewed always has more than half of its ttl left.
        self._stop_ahead = min(ttl / 3, 7)
        self._kill_ahead = min(ttl / 4, 2)  # on a busy host, killing takes its time
        self._interval = min(ttl / 20, 0.1)
        self._guards_end, writer = os.pipe()
        os.set_blocking(writer, False)
        self._orders = open(writer, "wb", buffering=0)  # noqa: SIM115

    def run(
        self, command: Sequence[str], variables: Mapping[str, str], must_stop: Callable[[], bool] = lambda: False
    ) -> int:
        """Returns the command's exit status, once it and all that it started have ended."""
        mark = os.urandom(16).hex()
        with self._orders:
            self._extend()
            os.set_inheritable(self._guards_end, True)
            try:
                process = subprocess.Popen(
                    [sys.executable, "-P", guard.__file__, str(self._guards_end), *command],
                    env={**os.environ, **variables, "LATCHWORK_TOKEN": str(self._lease.token), _MARK: mark},
                    close_fds=False,  # such as those of a shell's <(...)
                )
            finally:
                os.close(self._guards_end)
            while process.returncode is None and not must_stop() and self._extend():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(self._interval)
        if process.wait() < 0:  # the guard was killed, and so has stopped nothing
            _kill_marked(mark)
        return guard.exit_status(process.returncode)

    def pass_on(self, number: int) -> None:
        self._order(f"signal {number}")

    def _extend(self) -> bool:
        now = time.monotonic()  # first, so that a pause here can only make the deadline earlier
        if remaining := self._lease.remaining:
            self._order(f"until {now + remaining - self._stop_ahead} {now + remaining - self._kill_ahead}")
        return remaining > 0

    def _order(self, line: str) -> None:
        if not self._orders.closed:
            with suppress(BrokenPipeError):
                self._orders.write(f"{line}\n".encode())


def _kill_marked(mark: str) -> None:
    """End what a command started. With its guard gone, only the environment that they inherited tells who they are."""
    while marked := [one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get(_MARK) == mark]:
        for process in marked:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
