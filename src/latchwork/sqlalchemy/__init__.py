"""An outbox for SQLAlchemy: changes to queues that take effect if, and only if, their transaction commits."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, Unpack

try:
    import sqlalchemy as sql
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, async_scoped_session
except ImportError as error:
    raise ImportError("latchwork.sqlalchemy needs: pip install 'latchwork[sqlalchemy]'", name=error.name) from error

from latchwork import AsyncClient, Client, ConfigError
from latchwork._core.checks import Id
from latchwork._messages.declaring import BaseQueue
from latchwork._outbox import changes, table
from latchwork._outbox.changes import ScheduleOptions, SendOptions
from latchwork.sqlalchemy._relay import AwaitedSession, EngineRelay, PlainSession, define_table

__all__ = ["AsyncOutbox", "Outbox"]

_T = TypeVar("_T")


class Outbox:
    """A queue's calls, as rows in the caller's transaction. Every worker of `client` relays them once they commit."""

    def __init__(
        self, client: Client | AsyncClient, engine: sql.Engine | AsyncEngine, *, metadata: sql.MetaData | None = None
    ) -> None:
        """Does no I/O, so it is safe to make at import time.

        Args:
            engine: For the database that the transactions are in: PostgreSQL, MySQL, MariaDB or SQLite.
            metadata: Where to define the table, so that `create_all` and Alembic know of it.
        """
        if not isinstance(client, (Client, AsyncClient)):
            raise TypeError(f"client must be a latchwork.Client or AsyncClient, not {type(client).__name__}")
        if not isinstance(engine, (sql.Engine, AsyncEngine)):
            raise TypeError(f"engine must be an Engine or AsyncEngine, not {type(engine).__name__}")
        if engine.dialect.name not in table.NOW:
            raise ConfigError(f"the outbox needs PostgreSQL, MySQL, MariaDB or SQLite, not {engine.dialect.name}")
        self.table = define_table(sql.MetaData() if metadata is None else metadata)
        """The table `latchwork_outbox`."""
        self.aio = AsyncOutbox(self)
        """The same outbox, for an `AsyncSession` or `AsyncConnection`."""
        self._hub = client._hub
        self._relay = EngineRelay(client._hub, engine, self.table)
        client._declarations.extensions.duties.append(self._relay)

    def create_table(self) -> None:
        """Create the table, unless it exists."""
        self._relay.run_blocking(partial(self.table.create, checkfirst=True))

    def send(self, session: PlainSession, queue: BaseQueue[_T], body: _T, **options: Unpack[SendOptions]) -> str:
        """`queue.send`, once the transaction commits. Returns the message's id. A `delay` counts from now."""
        change, id = changes.send(self._hub, queue, body, options)
        self._relay.write(session, change)
        return id

    def cancel(self, session: PlainSession, queue: BaseQueue[Any], id: Id, *, abort: bool = False) -> None:
        """`queue.cancel`, once the transaction commits."""
        self._relay.write(session, changes.cancel(self._hub, queue, id, abort))

    def schedule(
        self, session: PlainSession, queue: BaseQueue[_T], body: _T, **options: Unpack[ScheduleOptions]
    ) -> None:
        """`queue.schedule`, once the transaction commits."""
        self._relay.write(session, changes.schedule(self._hub, queue, body, options))

    def unschedule(self, session: PlainSession, queue: BaseQueue[Any], id: Id) -> None:
        """`queue.unschedule`, once the transaction commits."""
        self._relay.write(session, changes.unschedule(self._hub, queue, id))


class AsyncOutbox:
    """An outbox for async sessions, from `Outbox.aio`."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    async def create_table(self) -> None:
        """Create the table, unless it exists."""
        await self._outbox._relay.run(partial(self._outbox.table.create, checkfirst=True))

    async def send(
        self, session: AwaitedSession, queue: BaseQueue[_T], body: _T, **options: Unpack[SendOptions]
    ) -> str:
        """`queue.send`, once the transaction commits. Returns the message's id. A `delay` counts from now."""
        return await _run_sync(session, partial(self._outbox.send, queue=queue, body=body, **options))

    async def cancel(self, session: AwaitedSession, queue: BaseQueue[Any], id: Id, *, abort: bool = False) -> None:
        """`queue.cancel`, once the transaction commits."""
        await _run_sync(session, partial(self._outbox.cancel, queue=queue, id=id, abort=abort))

    async def schedule(
        self, session: AwaitedSession, queue: BaseQueue[_T], body: _T, **options: Unpack[ScheduleOptions]
    ) -> None:
        """`queue.schedule`, once the transaction commits."""
        await _run_sync(session, partial(self._outbox.schedule, queue=queue, body=body, **options))

    async def unschedule(self, session: AwaitedSession, queue: BaseQueue[Any], id: Id) -> None:
        """`queue.unschedule`, once the transaction commits."""
        await _run_sync(session, partial(self._outbox.unschedule, queue=queue, id=id))


async def _run_sync(session: AwaitedSession, call: Callable[[Any], _T]) -> _T:
    if isinstance(session, async_scoped_session):
        session = session()
    if not isinstance(session, (AsyncSession, AsyncConnection)):
        raise TypeError(f"outbox.aio takes an AsyncSession or AsyncConnection first, not {type(session).__name__}")
    return await session.run_sync(call)
