"""Who "the same holder" is: the same thread or task, in the same context.

Neither is enough alone. Pools reuse threads, and child tasks inherit contexts.
"""

import asyncio
import inspect
import threading
from contextvars import ContextVar
from typing import Generic, TypeVar

_Lease = TypeVar("_Lease")


class Owner(Generic[_Lease]):
    __slots__ = ("leases", "runner")

    def __init__(self, runner: object) -> None:
        self.runner = runner
        self.leases: dict[object, list[_Lease]] = {}

    def discard(self, lock: object, lease: _Lease) -> None:
        leases = self.leases[lock]
        leases.remove(lease)
        if not leases:
            del self.leases[lock]


class Owners(Generic[_Lease]):
    def __init__(self) -> None:
        self._current: ContextVar[Owner[_Lease] | None] = ContextVar("latchwork.owner", default=None)

    def leases(self, lock: object) -> list[_Lease]:
        """The calling owner's leases on a lock, outermost first."""
        owner = self._current.get()
        leases = owner and owner.leases.get(lock)
        return leases if owner and leases and owner.runner == _runner() else []

    def add(self, lock: object, lease: _Lease) -> Owner[_Lease]:
        owner, runner = self._current.get(), _runner()
        # An idle owner is not reused: copies of this context may have been taken since it was set.
        if owner is None or not owner.leases or owner.runner != runner:
            owner = Owner(runner)
            self._current.set(owner)
        owner.leases.setdefault(lock, []).append(lease)
        return owner


def pool_job() -> object:
    """What tells this job of a `ThreadPoolExecutor` from the next, which gets the same thread and the same context."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != "concurrent.futures.thread":
        frame = frame.f_back
    return frame


def _runner() -> object:
    loop = asyncio._get_running_loop()
    return (loop and asyncio.current_task(loop)) or threading.get_ident()
