"""One child process, as its worker sees it."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from latchwork._core.logs import Log
from latchwork._core.times import clock
from latchwork._messages.claims import Claim
from latchwork._worker.processes import logs, wire

log = Log("latchwork.worker")

START_WITHIN = 300
_EXIT_WITHIN = 0.8
_PROGRAM = """\
import sys; sys.path[:] = sys.argv[5:]
from latchwork._worker.processes.guard import main; main(*map(int, sys.argv[1:5]))"""


class Child:
    """Made and used on the worker's loop."""

    def __init__(self, on_end: Callable[["Child"], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[bytes] = self._loop.create_future()
        """Done once the child and all that it started are gone, with the guard's last word."""
        self.is_spent = False
        """It must get no other run."""
        self.grown_to: int | None = None
        self.idle_since = clock()
        self._on_end = on_end
        self._answer: asyncio.Future[Any] = self._loop.create_future()
        self._received = bytearray()
        self._claim: Claim | None = None
        self._mirroring = threading.Lock()
        with ExitStack() as theirs, ExitStack() as ours:
            self._lifeline, lifeline = _socket_pair(ours, theirs)
            self._channel, channel = _socket_pair(ours, theirs)
            memory = theirs.enter_context(wire.new_memory()).fileno()
            self._numbers = wire.shared_numbers(memory)
            self._numbers[wire.KILL_AT] = clock() + START_WITHIN
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # as multiprocessing does
            self._guard = subprocess.Popen(
                [
                    sys.executable,
                    *flags,
                    "-c",
                    _PROGRAM,
                    *map(str, [os.getpid(), lifeline, channel, memory, *sys.path]),
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=[lifeline, channel, memory],
                start_new_session=True,  # out of reach of Ctrl-C, which is for the worker
            )
            ours.pop_all()
        self._loop.add_reader(self._channel, self._receive)
        self._loop.add_reader(self._lifeline, self._clear_away)

    @property
    def has_begun(self) -> bool:
        """Whether it took up the latest request for a run."""
        return bool(self._numbers[wire.HAS_BEGUN])

    async def ask(self, request: bytes, claim: Claim | None = None) -> Any:
        """Returns the answer, or None if the child died first. If this is cancelled, the child is dead when it ends."""
        self._numbers[wire.HAS_BEGUN] = False
        self._answer, self._claim = self._loop.create_future(), claim
        if claim:
            claim.watch(self._mirror_lease)
            self._mirror_lease()
        self._unsent = memoryview(request)
        self._send()
        try:
            return await self._answer
        except asyncio.CancelledError:
            self.kill()
            while not self.ended.done():  # the retry must not start beside it
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([self.ended])
            raise
        finally:
            self._claim = None

    def retire(self) -> None:
        """Let an idle child exit by itself, if it is quick."""
        self.is_spent = True
        self._numbers[wire.KILL_AT] = clock() + _EXIT_WITHIN
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        self.is_spent = True
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)  # closing is not enough if a fork of the worker has a copy

    def _mirror_lease(self) -> None:
        """Also called by the renewer, so the child's lease lives on while the worker's loop is blocked."""
        with self._mirroring:
            if claim := self._claim:
                self._numbers[wire.HELD_UNTIL] = 0 if claim.loss else claim.held_until

    def _send(self, is_waiting_for_room: bool = False) -> None:
        try:
            self._unsent = self._unsent[self._channel.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:  # it has died, as the guard will tell
            self._unsent = memoryview(b"")
        if self._unsent and not is_waiting_for_room:
            self._loop.add_writer(self._channel, self._send, True)
        elif is_waiting_for_room and not self._unsent:
            self._loop.remove_writer(self._channel)

    def _receive(self) -> bool:
        """Returns whether there may be more."""
        try:
            data = self._channel.recv(1 << 16)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._channel)
            return False
        self._received += data
        for kind, *news in wire.take_frames(self._received):
            if kind == "ended" and not self._answer.done():
                self._answer.set_result(news)
            elif kind == "spent":
                self.is_spent, (self.grown_to,) = True, news
            elif kind == "progress" and self._claim:
                self._claim.report(*news)
            elif kind == "log":
                try:
                    logs.handle(*news)
                except Exception:
                    log.exception("a log record from a child process could not be written")
        return True

    def _clear_away(self) -> None:
        """The guard has said its last word, or was killed."""
        try:
            fate = self._lifeline.recv(100)
        except BlockingIOError:
            return
        except OSError:
            fate = b""
        # For what a guard that was killed has left. It is not yet reaped, so the id is still its own.
        with suppress(OSError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        status = self._guard.wait()
        while self._receive():  # it may have answered just before it died
            pass
        self._loop.remove_writer(self._channel)
        for end in self._channel, self._lifeline:
            self._loop.remove_reader(end)
            end.close()
        self.is_spent = True
        self.ended.set_result(fate or b"%d" % status)
        if not self._answer.done():
            self._answer.set_result(None)
        self._on_end(self)


def _socket_pair(ours: ExitStack, theirs: ExitStack) -> tuple[socket.socket, int]:
    near, far = socket.socketpair()
    near.setblocking(False)
    return ours.enter_context(near), theirs.enter_context(far).fileno()
