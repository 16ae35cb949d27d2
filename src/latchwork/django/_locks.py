"""Locks and transactions: holding a lock until the commit, and noticing one that is not."""

import os
import re
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, SupportsIndex, TypeVar, cast

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from latchwork import Deadlock, LatchworkError, LeaseLost, PlainLease
from latchwork._core.checks import quoted
from latchwork._core.logs import Log
from latchwork._locks.grants import StoredLock
from latchwork._locks.lock import BaseBlockingLock
from latchwork._locks.several import MultiLock

log = Log("latchwork.locks")

_HELD = "_latchwork_locks"  # the attribute of a connection that has its `_Held`
_MOST_WARNINGS = 100
_warned: dict[str, object] = {}
_L = TypeVar("_L", bound=PlainLease)


def lock_until_commit(lock: BaseBlockingLock[_L], *, using: str | None = None) -> _L:
    """Take the lock, and let go when the outermost transaction commits or rolls back. Returns the lease.

    If the lease has been lost by then, the transaction is rolled back, and its block raises `LeaseLost`.
    A transaction never waits for itself: a second call for the same lock returns the same lease, and one that
    overlaps an earlier call, as one name of a `lock_all` does, takes only the names that are new.
    """
    connection = transaction.get_connection(using)
    if not isinstance(lock, BaseBlockingLock):
        raise TypeError(f"lock_until_commit takes a blocking lock, such as lw.lock(name), not {type(lock).__name__}")
    if not _outermost(connection):
        raise transaction.TransactionManagementError("lock_until_commit must be called inside transaction.atomic()")
    held, options = vars(connection).get(_HELD) or _Held(connection), lock._stored.options
    identity = lock._hub, lock._identity, options.shared, options.limit
    if identity not in held.leases:
        names = {stored.name for stored in _parts(lock)}
        if any(map(_is_held_until_commit, names)):
            lock = _reentrant(lock)
        try:
            held.leases[identity] = lock.acquire().__enter__()  # as a block, so that a deadlock through it is found
        except Deadlock as error:
            error.add_note("A lock from lock_until_commit counts as a `with` block that lasts for its transaction.")
            raise
        held.names |= names
        if connection.atomic_blocks[0] is not _outermost(connection):
            connection.atomic_blocks = _BlocksOfATest(connection, held)
    _check(held.leases[identity])
    return cast(_L, held.leases[identity])


def _parts(lock: BaseBlockingLock[Any]) -> list[StoredLock]:
    return [*lock._locks] if isinstance(lock, MultiLock) else [lock._stored]


def _reentrant(lock: BaseBlockingLock[_L]) -> BaseBlockingLock[_L]:
    """A copy, as a lock may be shared between threads."""
    lock, options, parts = copy(lock), copy(lock._stored.options), list(map(copy, _parts(lock)))
    options.reentrant = True
    for part in parts:
        part.options = options
    lock._stored = parts[0]
    if isinstance(lock, MultiLock):
        lock._locks = cast(Any, parts)
    return lock


def _is_held_until_commit(name: str | bytes) -> bool:
    """By any of this thread's transactions."""
    return any(name in vars(one)[_HELD].names for one in connections.all(initialized_only=True) if _HELD in vars(one))


def _check(lease: PlainLease) -> None:
    try:
        lease.check()
    except LeaseLost as error:
        if lease._released:
            error.add_note("lock_until_commit lets go by itself: do not release its lease, or use it in `with`.")
        raise


class _Held:
    """A connection's leases. Django has no hook for a rollback, so this wraps the methods that end a transaction."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.leases: dict[object, PlainLease] = {}
        self.names: set[str | bytes] = set()
        self._connection = connection
        self._commit = connection.commit
        vars(connection)[_HELD] = self
        vars(connection).update(
            commit=self._commit_if_held,
            rollback=partial(self._end, connection.rollback),
            close=partial(self._end, connection.close),
            savepoint_commit=partial(self._commit_savepoint, connection.savepoint_commit),
            savepoint_rollback=partial(self._end_savepoint, connection.savepoint_rollback),
        )

    def _commit_if_held(self) -> None:
        try:
            self._check()
        except LeaseLost:
            self._connection.rollback()
            raise
        self._commit()  # if it fails, Django rolls back
        self.release()

    def _end(self, end: Callable[[], None]) -> None:
        try:
            end()
        finally:
            if not self._connection.in_atomic_block or self._connection.closed_in_transaction:
                self.release()

    def _check(self) -> None:
        for lease in self.leases.values():
            _check(lease)

    def _commit_savepoint(self, commit: Callable[[str], None], savepoint: str) -> None:
        try:
            if not _outermost(self._connection):
                self._check()
        except LeaseLost:
            self._connection.savepoint_rollback(savepoint)
            raise
        finally:
            self._end_savepoint(commit, savepoint)

    def _end_savepoint(self, end: Callable[[str], None], savepoint: str) -> None:
        """Inside a test's transaction, the application's outermost one is a savepoint."""
        end(savepoint)
        if self._connection.in_atomic_block and not _outermost(self._connection):
            self.release()

    def release(self) -> None:
        self.names.clear()
        while self.leases:
            try:
                self.leases.popitem()[1].__exit__(None, None, None)
            except LatchworkError as error:  # raising would make a commit look as if it had failed
                log.warning("at the end of its transaction: %s", error)


class _BlocksOfATest(list[Any]):
    """In a test's transaction, the end of a block with `savepoint=False` shows only as its removal from this list."""

    def __init__(self, connection: BaseDatabaseWrapper, held: _Held) -> None:
        super().__init__(connection.atomic_blocks)
        self._connection, self._held = connection, held

    def pop(self, index: SupportsIndex = -1) -> Any:
        block = super().pop(index)
        if not block.savepoint and not _outermost(self._connection):
            self._held.release()
        return block


def _outermost(connection: BaseDatabaseWrapper) -> object:
    """The application's own outermost `atomic` block, if one is open."""
    return next((block for block in connection.atomic_blocks if not getattr(block, "_from_testcase", False)), None)


def watch_for_early_release(name: str | bytes) -> Callable[[], None] | None:
    """Called as a lease is made. Returns what to call as it is released, if a transaction is open."""
    open_ones = [(one, block) for one in connections.all(initialized_only=True) if (block := _outermost(one))]
    return partial(_warn_if_still_open, name, open_ones) if open_ones else None


def _warn_if_still_open(name: str | bytes, open_ones: list[tuple[BaseDatabaseWrapper, object]]) -> None:
    if not any(_outermost(one) is block and not one.closed_in_transaction for one, block in open_ones):
        return
    if _is_held_until_commit(name):  # this lease only re-entered it
        return
    name = os.fsdecode(name)
    kind, mark = re.split(r"[:\d]", name, maxsplit=1)[0], object()  # once for all of "account:1", "account:2" ...
    if len(_warned) < _MOST_WARNINGS and _warned.setdefault(kind, mark) is mark:
        log.warning(
            "the lock %s was released before its transaction committed, so its next holder may read old rows. "
            "Take it with latchwork.django.lock_until_commit(lock), or outside transaction.atomic()",
            quoted(name),
        )
