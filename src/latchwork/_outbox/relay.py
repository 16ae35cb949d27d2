"""One database's relay: a duty of every worker, which one of them has the turn to do."""

import asyncio
import math
import os
import random
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from typing import Any

from latchwork._core.checks import quoted
from latchwork._core.logs import Log
from latchwork._core.runtime import Runtime, Signal, drive
from latchwork._core.times import clock
from latchwork._outbox import store
from latchwork._outbox.applying import Applier
from latchwork._outbox.bell import Bell
from latchwork._outbox.table import Counts, Table, digest
from latchwork._redis.session import Hub, Session
from latchwork.errors import LatchworkError

log = Log("latchwork.outbox")

_TURN = 4
_RENEW_EVERY = 1
_POLL_EVERY = 2.5
_LOOK_AGAIN_AFTER = 0.05
_COUNT_EVERY = 10
_REST_AFTER_FAILURE = 1
_WAIT_AT_THE_END = 0.5


class Relay(ABC):
    """An adapter supplies the connections, and tells of each row and each commit."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.has_written = self._has_warned = False

    def identify(self, database: str, is_file: bool, *address: object) -> None:
        """Name the database. `source` is the same in all processes that reach it in the same way."""
        if is_file:
            database, address = os.path.basename(database), (socket.gethostname(), os.path.realpath(database), *address)
        self.database = database or "default"
        self.source = digest(database, *address)
        self.label = f"the outbox of {quoted(self.database)}"

    @abstractmethod
    def own_table(self) -> AbstractAsyncContextManager[Table | None]:
        """The table, if it exists, through a connection that commits each statement and does not block the loop."""

    @abstractmethod
    def tests_table(self, may_suspend: bool) -> AbstractAsyncContextManager[Table | None]:
        """The table as the running test sees it, inside its transaction. None if the test may not use it."""

    def committed(self, rows: int = 1) -> None:
        """Wake the relay, without waiting for the server and without ever raising: the relay also polls."""
        with suppress(LatchworkError, OSError):
            self.hub.session().part(Bell).ring(self.database, rows)

    async def serve(self, session: Session) -> None:
        runtime, worker = session.aio(), session.new_id()
        with _listening(session, runtime, store.key(session.prefix)) as given_up:
            while left := await self._take_turn(runtime, worker, _TURN):
                await given_up.wait(left + random.uniform(0, 0.2))
        try:
            async with self.own_table() as table:
                if table:
                    return await self._relay(table, session, runtime, worker)
            if not self._has_warned:
                self._has_warned = True
                log.warning("%s has no table yet, so there is nothing to relay", self.label)
            await asyncio.sleep(_POLL_EVERY)
        except Exception:
            await asyncio.sleep(_REST_AFTER_FAILURE)  # with the turn, or the whole fleet would try at once
            raise
        finally:
            with suppress(LatchworkError, TimeoutError):
                async with asyncio.timeout(_WAIT_AT_THE_END):
                    await self._take_turn(runtime, worker, 0)

    async def catch_up(self, session: Session, runtime: Runtime) -> bool:
        is_test = self.hub.settings.sandbox is not None
        if is_test and not self.has_written:  # a test need not have the database
            return False
        may_suspend = runtime is not session.blocking
        async with self.tests_table(may_suspend) if is_test else self.own_table() as table:
            if table is None:
                return False
            applier, has_found = Applier(table, session, runtime, may_chain=may_suspend), False
            while await applier.step():
                has_found = True
            if has_found or not is_test:
                await self._take_turn(runtime, session.id, 0, await table.counts())
            return has_found

    def count(self) -> None:
        """Bring the server's counts up to date, whether or not a worker runs."""

        async def read() -> Counts | None:
            async with self.own_table() as table:
                return await table.counts() if table else None

        if counts := asyncio.run(read()):
            session, runtime = self.hub.blocking()
            drive(self._take_turn(runtime, session.id, 0, counts))

    async def _relay(self, table: Table, session: Session, runtime: Runtime, worker: bytes) -> None:
        """Returns if the turn has gone to another."""
        applier, has_news = Applier(table, session, runtime, may_chain=True), True
        renew_at = poll_at = count_at = -math.inf
        was_waiting = False
        with _listening(session, runtime, store.commits_channel(session.prefix, self.database)) as committed:
            while True:
                has_drained = was_waiting and not has_news
                if clock() >= renew_at or has_drained:
                    counts = None
                    if clock() >= count_at or has_drained or applier.has_set_aside:
                        counts, count_at, applier.has_set_aside = await table.counts(), clock() + _COUNT_EVERY, False
                        was_waiting = counts.waiting > 0
                        has_news |= was_waiting
                    renew_at = clock() + _RENEW_EVERY
                    if await self._take_turn(runtime, worker, _TURN, counts):
                        return
                if has_news or clock() >= poll_at:
                    # A wake-up can come just before its commit, so the first look that finds nothing is repeated soon.
                    pause = _LOOK_AGAIN_AFTER if has_news else _POLL_EVERY
                    has_news, poll_at = await applier.step(), clock() + pause
                has_news |= await committed.wait(0 if has_news else max(0, min(renew_at, poll_at) - clock()))

    async def _take_turn(self, runtime: Runtime, worker: bytes, length: float, counts: Counts | None = None) -> float:
        return await store.take_turn(runtime, self.hub.prefix, self.source, self.database, worker, length, counts)


@asynccontextmanager
async def own_thread(close: Callable[[], object]) -> AsyncIterator[Callable[[Callable[[], Any]], Awaitable[Any]]]:
    """For a blocking connection, which must stay on one thread. A query that hangs does not hold up the block's end."""
    loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "latchwork-outbox")
    try:
        yield lambda call: loop.run_in_executor(thread, call)
    finally:
        closed = loop.run_in_executor(thread, close)
        thread.shutdown(wait=False)
        await asyncio.wait([closed], timeout=_WAIT_AT_THE_END)


@contextmanager
def _listening(session: Session, runtime: Runtime, channel: bytes) -> Iterator[Signal]:
    signal, name = runtime.signal(), session.new_id()
    session.wakeups.watch(channel, name, signal.set)
    try:
        yield signal
    finally:
        session.wakeups.unwatch(channel, name)
