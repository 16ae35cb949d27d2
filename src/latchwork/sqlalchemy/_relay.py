"""The outbox on one engine: its table, the relay's connections, and noticing commits."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy.dialects.mysql import LONGBLOB
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

from latchwork._outbox import table
from latchwork._outbox.changes import Change
from latchwork._outbox.relay import Relay, own_thread
from latchwork._redis.session import Hub

PlainSession = Session | scoped_session[Any] | sql.Connection
AwaitedSession = AsyncSession | async_scoped_session[Any] | AsyncConnection

_T = TypeVar("_T")
_Rows = Sequence[Sequence[Any]]
_Run = Callable[[Callable[[sql.Connection], Any]], Awaitable[Any]]

# Keys of a connection's `info`. Each has the number of rows for each relay.
_WRITTEN, _COMMITTED = "latchwork.written", "latchwork.committed"


def define_table(metadata: sql.MetaData) -> sql.Table:
    existing = metadata.tables.get(f"{metadata.schema}.{table.NAME}" if metadata.schema else table.NAME)
    if existing is not None:  # for another database's outbox
        return existing
    return sql.Table(
        table.NAME,
        metadata,
        sql.Column("id", sql.BigInteger().with_variant(sql.Integer(), "sqlite"), primary_key=True),
        sql.Column("token", sql.BigInteger, nullable=False),
        sql.Column("namespace", sql.String(table.DIGEST_SIZE), nullable=False),
        sql.Column("source", sql.String(table.DIGEST_SIZE), nullable=False),
        sql.Column("queue", sql.Text, nullable=False),
        sql.Column("action", sql.String(16), nullable=False),
        sql.Column("payload", sql.LargeBinary().with_variant(LONGBLOB(), "mysql", "mariadb"), nullable=False),
        sql.Column("created", sql.BigInteger, nullable=False),
        sql.Column("set_aside", sql.Boolean, nullable=False),
        sql.Column("error", sql.Text, nullable=False),
        sql.Index("latchwork_outbox_waiting", "namespace", "set_aside", "id"),
    )


class EngineRelay(Relay):
    def __init__(self, hub: Hub, engine: sql.Engine | AsyncEngine, definition: sql.Table) -> None:
        super().__init__(hub)
        url, is_file = engine.url, engine.dialect.name == "sqlite"
        address = () if is_file else (url.host, url.port, url.username, sorted(url.query.items()))
        self._engine = engine
        # By the engine's translation of schemas, never a connection's: no relay would look in each tenant's own table.
        translation = engine.get_execution_options().get("schema_translate_map") or {}
        self._schema: str | None = translation.get(definition.schema, definition.schema)
        self._in_own_schema = {"schema_translate_map": translation or None}
        self.identify(url.database or "", is_file, self._schema, *address)
        self._insert = definition.insert().values(
            namespace=table.digest(hub.settings.namespace),
            source=self.source,
            created=sql.literal_column(table.NOW[engine.dialect.name]),
            set_aside=False,
            error="",
        )
        self._watched: weakref.WeakSet[sql.Connection] = weakref.WeakSet()

    def write(self, session: PlainSession, change: Change) -> None:
        if isinstance(session, (Session, scoped_session)):
            connection = session.connection(bind_arguments=self._bind_for(session))
        elif isinstance(session, sql.Connection):
            connection = session
        else:
            hint = "; use `await outbox.aio...`" if isinstance(session, (AsyncSession, AsyncConnection)) else ""
            raise TypeError(f"the outbox takes a Session or Connection first, not {type(session).__name__}{hint}")
        connection.execute(self._insert, change._asdict(), execution_options=self._in_own_schema)
        self.has_written = True
        rows = connection.info.setdefault(_WRITTEN, {})
        rows[self] = rows.get(self, 0) + 1
        if connection not in self._watched:
            self._watched.add(connection)
            sql.event.listen(connection, "commit", _note_commit)
            sql.event.listen(connection, "rollback", _note_rollback)
            sql.event.listen(connection, "begin", _ring_on_begin)

    def _bind_for(self, session: Session | scoped_session[Any]) -> dict[str, Any]:
        """A session with several databases and no default one is told which."""
        engine = self._engine.sync_engine if isinstance(self._engine, AsyncEngine) else self._engine
        is_elsewhere = session.bind is None or session.bind.engine.url.database != engine.url.database
        return {"bind": engine} if is_elsewhere else {}

    async def run(self, call: Callable[[sql.Connection], _T]) -> _T:
        """In a transaction of its own, from the application's event loop."""
        if isinstance(self._engine, sql.Engine):
            return await asyncio.to_thread(self.run_blocking, call)
        async with self._engine.begin() as connection:
            return await connection.run_sync(call)

    def run_blocking(self, call: Callable[[sql.Connection], _T]) -> _T:
        if isinstance(self._engine, sql.Engine):
            with self._engine.begin() as connection:
                return call(connection)

        async def run(engine: AsyncEngine) -> _T:
            async with _private(engine) as private, private.begin() as connection:
                return await connection.run_sync(call)

        with ThreadPoolExecutor(1) as thread:  # this one may have a loop already
            return thread.submit(asyncio.run, run(self._engine)).result()

    @asynccontextmanager
    async def own_table(self) -> AsyncIterator[table.Table | None]:
        engine = self._engine
        async with _on_this_loop(engine) if isinstance(engine, AsyncEngine) else _on_a_thread(engine) as run:
            await run(lambda connection: connection.execution_options(isolation_level="AUTOCOMMIT"))
            yield self._table(run) if await run(self._has_table) else None

    @asynccontextmanager
    async def tests_table(self, may_suspend: bool) -> AsyncIterator[table.Table | None]:
        open_ones = [one for one in self._watched if not one.closed and one.in_transaction()]

        async def run(call: Callable[[sql.Connection], _T]) -> _T:
            if not open_ones:
                is_async = may_suspend and isinstance(self._engine, AsyncEngine)
                return await self.run(call) if is_async else self.run_blocking(call)
            if not open_ones[0].dialect.is_async:
                return call(open_ones[0])
            if not may_suspend:
                raise RuntimeError("while an async transaction is open, use `await box.aio.advance(...)`")
            return await sql.util.greenlet_spawn(call, open_ones[0])

        yield self._table(run) if await run(self._has_table) else None  # an earlier test may have dropped it

    def _has_table(self, connection: sql.Connection) -> bool:
        return sql.inspect(connection).has_table(table.NAME, self._schema)

    def _table(self, run: _Run) -> table.Table:
        dialect, namespace = self._engine.dialect, self.hub.settings.namespace
        name = f"{dialect.identifier_preparer.quote_schema(self._schema)}.{table.NAME}" if self._schema else table.NAME
        return table.Table(lambda statement: run(partial(_execute, statement=statement)), dialect.name, namespace, name)


def _execute(connection: sql.Connection, statement: str) -> _Rows:
    result = connection.exec_driver_sql(statement)
    rows = result.all() if result.returns_rows else []
    # The recipe for savepoints on SQLite sends a BEGIN of its own, whatever the isolation level.
    if connection.get_execution_options().get("isolation_level") == "AUTOCOMMIT":
        connection.commit()
    return rows


@asynccontextmanager
async def _on_this_loop(engine: AsyncEngine) -> AsyncIterator[_Run]:
    async with _private(engine) as private, private.connect() as connection:
        yield connection.run_sync


@asynccontextmanager
async def _on_a_thread(engine: sql.Engine) -> AsyncIterator[_Run]:
    stack = ExitStack()
    async with own_thread(stack.close) as run:
        connection = await run(lambda: stack.enter_context(engine.connect()))
        yield lambda call: run(partial(call, connection))


@asynccontextmanager
async def _private(engine: AsyncEngine) -> AsyncIterator[AsyncEngine]:
    """A copy with a pool of its own: an async connection belongs to one event loop, and this may be another."""
    if isinstance(engine.pool, sql.StaticPool):  # its one connection is the database
        yield engine
        return
    options = engine.get_execution_options()
    private = AsyncEngine(sql.Engine(engine.pool.recreate(), engine.dialect, engine.url, execution_options=options))
    try:
        yield private
    finally:
        await private.dispose()


# The "commit" event comes before the commit, and none comes after it. So the relay is woken at the connection's next
# step: its return to the pool, which a session makes at once, or its next transaction. For a connection that is
# then left idle, the relay is told beforehand too, and looks again after a moment.


def _note_commit(connection: sql.Connection) -> None:
    if not connection.invalidated and _WRITTEN in connection.info:
        rows = connection.info[_COMMITTED] = connection.info.pop(_WRITTEN)
        for relay in rows:
            relay.committed(0)


def _note_rollback(connection: sql.Connection) -> None:
    if not connection.invalidated:
        connection.info.pop(_WRITTEN, None)


@sql.event.listens_for(sql.Pool, "checkin")  # every pool's, as a session may come from another engine of the database
def _ring_on_return(_: object, record: sql.pool.ConnectionPoolEntry | None) -> None:
    if record:
        _ring(record.info)


def _ring_on_begin(connection: sql.Connection) -> None:
    _ring(connection.info)


def _ring(info: dict[str, Any]) -> None:
    for relay, rows in info.pop(_COMMITTED, {}).items():
        relay.committed(rows)
