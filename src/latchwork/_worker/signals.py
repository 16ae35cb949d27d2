"""Stops the workers in the foreground at SIGTERM or SIGINT, and ends the process if one cannot stop in time.

A signal only writes a byte to a socket. A thread reads it, since the main thread may be stuck in a handler.
"""

import math
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from latchwork._core.logs import Log
from latchwork._core.times import clock

if TYPE_CHECKING:
    from latchwork._worker.worker import Worker

log = Log("latchwork.worker")

EXIT_AFTER_GRACE = 2.5
EXIT_AFTER_REPEAT = 2

_DEFAULTS: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}
_FROM_PYTHON = 128

_writers: list[socket.socket] = []
"""One for each worker in the foreground."""
_displaced: dict[int, Any] = {}
"""The application's own handlers, while there is such a worker."""
_masks: dict[int, set[int | signal.Signals]] = {}
"""For each thread that is forking, the signals that it had blocked before."""


@contextmanager
def stop_on_signals(worker: "Worker") -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    threading.Thread(target=_listen, args=(reader, worker), name="latchwork-signals", daemon=True).start()
    _writers.append(writer)
    # Python runs `_pass_on` only between two bytecodes. The interpreter writes to this descriptor even during C code.
    _replace_wakeup_fd(-1, writer.fileno())
    for number in _DEFAULTS:
        _displaced.setdefault(number, signal.signal(number, _pass_on))
    try:
        yield
    finally:
        if writer in _writers:  # it is not in a forked child
            _writers.remove(writer)
            _replace_wakeup_fd(writer.fileno(), -1)
            if not _writers:
                _restore(_displaced)
            writer.shutdown(socket.SHUT_WR)  # closing is not enough if a child has a copy
        writer.close()


def _pass_on(number: int, frame: object) -> None:
    for writer in _writers:
        with suppress(OSError):
            os.write(writer.fileno(), bytes([_FROM_PYTHON + number]))


def _replace_wakeup_fd(old: int, new: int) -> None:
    """Leaves it alone if other code has set its own, as an event loop with signal handlers does."""
    if (found := signal.set_wakeup_fd(new)) != old:
        signal.set_wakeup_fd(found)


def _restore(handlers: dict[int, Any]) -> None:
    for number in _DEFAULTS:
        if signal.getsignal(number) is _pass_on:
            signal.signal(number, handlers[number] or signal.SIG_DFL)
    _displaced.clear()


def _listen(reader: socket.socket, worker: "Worker") -> None:
    heard: Counter[int] = Counter()  # by route, as one signal can come both from the interpreter and from `_pass_on`
    exit_at, status = math.inf, 0
    with reader, suppress(TimeoutError):
        while data := reader.recv(1):
            route, number = divmod(data[0], _FROM_PYTHON)
            if number in _DEFAULTS:
                heard[route] += 1
                is_repeat = heard[route] > 1
                worker.stop(hurry=is_repeat)
                exit_at = min(exit_at, clock() + (EXIT_AFTER_REPEAT if is_repeat else worker.grace + EXIT_AFTER_GRACE))
                status = 128 + number
            if status:
                reader.settimeout(max(0.001, exit_at - clock()))
        # The worker has stopped. What its runs left behind can still keep the process from ending.
        if not status:
            return
        time.sleep(max(0, exit_at - clock()))
        has_calls_in_executor = any(thread.name.startswith("asyncio_") for thread in threading.enumerate())
        if not ((worker.has_cut_off_runs or has_calls_in_executor) and _is_trying_to_exit()):
            return
    _force_exit(status)


def _force_exit(status: int) -> None:
    with suppress(RuntimeError):  # no thread can be started while the interpreter shuts down
        threading.Timer(0.2, os._exit, [status]).start()  # in case logging is what hangs
    log.error("a run keeps this process from stopping in time, so it is ended by force")
    os._exit(status)


def _is_trying_to_exit() -> bool:
    """Whether the main thread waits for leftover tasks or threads, as opposed to going on with the program."""
    main = threading.main_thread()
    frame = sys._current_frames().get(main.ident or 0)
    functions = {caller.f_code.co_qualname for caller, _ in traceback.walk_stack(frame)} if frame else set()
    return not main.is_alive() or bool(functions & {"Runner.close", "_shutdown"})  # of asyncio, and of threading


def _before_fork() -> None:
    # A signal that reached the child before its handlers were put back would be lost, and would stop the parent.
    if _writers:
        _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFAULTS)


def _after_fork() -> None:
    if (mask := _masks.pop(threading.get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    """A child has no worker, and must end at SIGTERM as `multiprocessing` expects."""
    if _writers:
        while _writers:
            _replace_wakeup_fd(_writers.pop().fileno(), -1)
        _restore(_DEFAULTS)
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
