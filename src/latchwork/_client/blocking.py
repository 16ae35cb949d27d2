"""The client for threads."""

import builtins
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal, Self, overload

from latchwork._client.aio import AsyncClient
from latchwork._client.base import BaseClient
from latchwork._core.lazy import OnFirstUse
from latchwork._core.runtime import drive
from latchwork._core.times import Duration
from latchwork._cron.jobs import Job
from latchwork._interop.plain import PlainKey, PlainLock
from latchwork._locks import store as locks
from latchwork._locks.lease import Lease, PlainLease
from latchwork._locks.limiter import Limiter
from latchwork._locks.lock import FairLock, Lock, lock_options
from latchwork._locks.multi_lease import MultiLease
from latchwork._locks.several import MultiLock
from latchwork._locks.types import LockStatus
from latchwork._messages.core import QueueCore
from latchwork._messages.types import Rate, T
from latchwork._outbox import store as outbox
from latchwork._redis.servers import ServerInfo, servers
from latchwork._registry import store as registry
from latchwork._schedules.blocking import Queue
from latchwork._worker import hosting
from latchwork._worker.options import WorkerOptions


class Client(BaseClient):
    """Locks, delayed messages and cron on one Redis or Valkey. Safe to share between threads, and across `fork`."""

    @property
    def aio(self) -> AsyncClient:
        """The same client, with its handlers and its server, for async code."""
        return self._aio

    @OnFirstUse
    def _aio(self) -> AsyncClient:
        return AsyncClient._face_of(self)

    def lock(
        self,
        name: str,
        *,
        ttl: Duration = 30,
        wait: Duration | None = None,
        max_hold: Duration | None = None,
        shared: bool = False,
        reentrant: bool = False,
        on_lost: Callable[[Lease], object] | None = None,
    ) -> Lock:
        """A lock that is served in arrival order, and renewed for as long as it is held.

        Args:
            ttl: How long a dead holder blocks others.
            wait: How long to wait for it: `None` for ever, `0` not at all.
            max_hold: The lease ends then, even for a live holder.
            shared: Take it as a reader, beside other readers.
            reentrant: Let the thread or task that holds it take it again.
            on_lost: Called with the lease, on a thread of latchwork's, if the lease is lost.
        """
        options = lock_options(
            ttl=ttl, wait=wait, max_hold=max_hold, shared=shared, reentrant=reentrant, on_lost=on_lost
        )
        return Lock(self._hub, FairLock(self._hub.prefix, name, options))

    def lock_all(
        self,
        names: Iterable[str],
        *,
        ttl: Duration = 30,
        wait: Duration | None = None,
        max_hold: Duration | None = None,
        shared: bool = False,
        reentrant: bool = False,
        on_lost: Callable[[MultiLease], object] | None = None,
    ) -> MultiLock:
        """Up to 1,000 locks, taken all or none within one `wait`, in any order. The options are those of `lock`."""
        options = lock_options(
            ttl=ttl, wait=wait, max_hold=max_hold, shared=shared, reentrant=reentrant, on_lost=on_lost
        )
        return MultiLock(self._hub, names, options)

    def limiter(self, name: str, rate: Rate, *, burst: int = 1, wait: Duration | None = None) -> Limiter:
        """A rate that is shared by all who use this name, served in arrival order.

        Args:
            burst: How many slots can be taken at once after a quiet spell.
            wait: How far off a slot may be for `acquire` to wait for it: `None` without limit, `0` not at all.
        """
        return Limiter(self._hub, name, self._checked_rate(rate), burst, wait)

    def semaphore(
        self,
        name: str,
        limit: int,
        *,
        ttl: Duration = 30,
        wait: Duration | None = None,
        max_hold: Duration | None = None,
        reentrant: bool = False,
        on_lost: Callable[[Lease], object] | None = None,
    ) -> Lock:
        """A lock with up to `limit` holders. The options are those of `lock`."""
        options = lock_options(ttl=ttl, wait=wait, max_hold=max_hold, limit=limit, reentrant=reentrant, on_lost=on_lost)
        return Lock(self._hub, FairLock(self._hub.prefix, name, options))

    def plain_lock(
        self,
        key: str | bytes,
        *,
        value: str | bytes | None = None,
        format: Literal["owner", "timestamp"] = "owner",
        ttl: Duration = 30,
        wait: Duration | None = None,
        max_hold: Duration | None = None,
        on_lost: Callable[[PlainLease], object] | None = None,
    ) -> PlainLock:
        """A lock on a raw key, outside the namespace, that other programs lock too.

        Args:
            value: What to store in the "owner" format. By default something unique to each lease.
            format: "owner" is `SET key value NX PX`, as in redis-py's `Lock`. With "timestamp" the value is the
                expiry in epoch ms, as in the `SETNX`/`GETSET` recipe.
        """
        options = lock_options(ttl=ttl, wait=wait, max_hold=max_hold, on_lost=on_lost)
        return PlainLock(self._hub, PlainKey(self._hub.prefix, key, value, format, options))

    def locks(self) -> list[LockStatus]:
        """Every lock that is held or waited for, by name."""
        return drive(locks.in_use(self._hub.session().blocking, self._hub.prefix))

    @overload
    def queue(self, name: str, type: builtins.type[T]) -> Queue[T]: ...

    @overload
    def queue(self, name: str, type: Any = Any) -> Queue[Any]: ...

    def queue(self, name: str, type: Any = Any) -> Queue[Any]:
        """A queue whose bodies are checked against `type`. With no type, they are plain JSON values."""
        return Queue(QueueCore(self._hub, name, type), self._declarations.handlers)

    def queues(self) -> list[Queue[Any]]:
        """Every queue that the server knows, by name, with no type."""
        names = drive(registry.queue_names(self._hub.session().blocking, self._hub.prefix))
        return [self.queue(name) for name in names]

    def job(self, name: str) -> Job:
        """One of the jobs that the server knows, with its history. Raises `ValueError` if there is none."""
        return drive(Job._one(self._hub, *self._hub.blocking(), name))

    def jobs(self) -> list[Job]:
        """Every job that the server knows, declared or not, by name."""
        return drive(Job._all(self._hub, *self._hub.blocking()))

    def workers(self, *, leaving: bool = False) -> list[registry.WorkerInfo]:
        """The live workers, and what each serves. With `leaving`, also those that are shutting down."""
        return drive(registry.workers(self._hub.session().blocking, self._hub.prefix, leaving))

    def outboxes(self) -> list[outbox.OutboxStatus]:
        """The outboxes of SQL databases that the server knows, by name."""
        return drive(outbox.statuses(self._hub.session().blocking, self._hub.prefix))

    def servers(self) -> list[ServerInfo]:
        """The primaries, as they are now."""
        return drive(servers(*self._hub.blocking()))

    def run(
        self,
        *,
        queues: Iterable[str] | None = None,
        cron: bool = True,
        grace: Duration = 25,
        concurrency: int | None = None,
        health_port: int | None = None,
    ) -> None:
        """Serve the handlers and jobs until SIGTERM or SIGINT. A second signal skips the grace.

        Args:
            queues: The names of the queues to serve. By default all that have a handler.
            cron: Whether to serve the jobs.
            grace: How long running work may take to finish. The rest is handed back, at no cost in attempts.
            concurrency: A cap on runs over all queues and jobs, which share it fairly.
            health_port: Answer `/live` and `/ready` over HTTP on this port.
        """
        hosting.blocking_foreground(self._worker(queues, cron, WorkerOptions.of(grace, concurrency, health_port)))

    def running(
        self,
        *,
        queues: Iterable[str] | None = None,
        cron: bool = True,
        grace: Duration = 25,
        concurrency: int | None = None,
        health_port: int | None = None,
    ) -> AbstractContextManager[None]:
        """Like `run`, on a thread in the background, until the block ends."""
        return hosting.on_a_thread(self._worker(queues, cron, WorkerOptions.of(grace, concurrency, health_port)))

    def close(self) -> None:
        """Stop workers, release leases, and end connections and threads. A later call connects again."""
        self._hub.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
