"""A client's connections and threads in one process, and the hub that hands them out."""

import asyncio
import itertools
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

from latchwork._core.renewer import Renewable, Renewer
from latchwork._core.threads import Threads
from latchwork._redis.aio import AsyncRuntime
from latchwork._redis.blocking import BlockingRuntime
from latchwork._redis.dialer import Dialer
from latchwork._redis.losses import Losses, LossLog
from latchwork._redis.pool import Pool
from latchwork._redis.target import resolve
from latchwork._redis.topology.current import Topology
from latchwork._redis.topology.inspector import Inspector
from latchwork._redis.topology.replacements import Replacements
from latchwork._redis.wakeups import Wakeups

_Part = TypeVar("_Part")


@dataclass
class SandboxTime:
    """How far the test sandbox has moved time. It outlives a session, so that closing the client does not undo it."""

    skew: bytes = b"0"


@dataclass(frozen=True)
class Settings:
    url: str | None = field(repr=False)
    namespace: str
    replicas: int | None
    allow_eviction: bool
    redis_options: Mapping[str, Any] = field(repr=False)
    sandbox: SandboxTime | None = None
    logged_losses: LossLog = field(default_factory=LossLog, repr=False)

    @property
    def prefix(self) -> bytes:
        """What every key starts with."""
        # Braces would change a key's Cluster slot, and with a colon one namespace could reach into another.
        return quote(self.namespace, safe="").encode()


class Session:
    def __init__(self, settings: Settings) -> None:
        target = resolve(settings.url, settings.redis_options)
        self.prefix = settings.prefix
        self.pid = os.getpid()
        self.host = socket.gethostname()
        self.id = os.urandom(8).hex().encode()
        self._time = settings.sandbox or SandboxTime()
        self.closed = False
        self.threads = Threads("latchwork")
        self._dialer = Dialer(target.options, tls=target.tls)
        self._pool = Pool(self._dialer)
        self.inspector = Inspector(self._pool, self.threads, settings.replicas, settings.allow_eviction)
        self.replacements = Replacements(self._pool, self.threads, settings.prefix)
        self.losses: Losses = Losses(self, self._pool, settings.logged_losses)
        self._topology = Topology(target, self.inspector, self.replacements, self.losses, self._dialer.timeout)
        self.server_of = self._topology.server_of
        self.history_of = self._topology.history_of
        self.look = self._topology.look
        self.blocking = BlockingRuntime(self._topology, self._pool)
        self.renewer = Renewer(self.threads, self._topology.server_of)
        self.wakeups = Wakeups(self._topology, self._dialer, self.threads)
        self.before_close: list[Callable[[], None]] = []
        self.on_close: list[Callable[[set[Renewable]], None]] = []
        """Called with what the renewer was still looking after, while the server can still be told."""
        self._serials = itertools.count()
        self._loops: dict[asyncio.AbstractEventLoop, AsyncRuntime] = {}
        self._parts: dict[object, Any] = {}

    @property
    def skew(self) -> bytes:
        """Microseconds that messages and cron add to the server's time. Only the test sandbox moves it."""
        return self._time.skew

    @skew.setter
    def skew(self, microseconds: bytes) -> None:
        self._time.skew = microseconds

    def new_id(self) -> bytes:
        """A name that is unique everywhere, and that starts with the session's id."""
        return b"%b%x" % (self.id, next(self._serials))

    def part(self, kind: Callable[["Session"], _Part]) -> _Part:
        """The one object of its kind in which a feature keeps its state for this session."""
        part: _Part = self._parts.get(kind) or self._parts.setdefault(kind, kind(self))
        return part

    def aio(self) -> AsyncRuntime:
        loop = asyncio.get_running_loop()
        runtime = self._loops.get(loop)
        if runtime is None:
            for ended in [other for other in list(self._loops) if other.is_closed()]:
                self._loops.pop(ended, None)
            runtime = self._loops[loop] = AsyncRuntime(self._topology, self._dialer, self.threads)
            runtime.closed = self.closed
        return runtime

    def close(self) -> None:
        for callback in list(self.before_close):
            callback()
        self.losses.close()
        self.closed = self.blocking.closed = True
        left = self.renewer.close()
        for settle in self.on_close:
            settle(left)
        self.wakeups.close()
        self._topology.close()
        for loop, runtime in list(self._loops.items()):
            runtime.closed = True
            with suppress(RuntimeError):  # it has been closed, and its connections with it
                loop.call_soon_threadsafe(runtime.disconnect_soon)
        self.threads.close(wait=2)
        self._pool.close()


class Hub:
    """Opens a session at first use, again after `close`, and anew in a forked child."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.prefix = settings.prefix
        # By pid. A child keeps its parent's session, unused: dropping it would shut sockets that the two share.
        # A fork hook would not do, as uWSGI forks without running those.
        self._sessions: dict[int, Session] = {}

    def session(self) -> Session:
        pid = os.getpid()
        return self._sessions.get(pid) or self._sessions.setdefault(pid, Session(self.settings))

    @contextmanager
    def redirected(self, url: str) -> Iterator[None]:
        """Use another server for a while. Whatever is open on the real one stays as it is."""
        real = self.settings, self._sessions
        self.settings, self._sessions = Settings(url, self.settings.namespace, 0, False, {}, SandboxTime()), {}
        try:
            yield
        finally:
            self.close()
            self.settings, self._sessions = real

    def blocking(self) -> tuple[Session, BlockingRuntime]:
        session = self.session()
        return session, session.blocking

    def aio(self) -> tuple[Session, AsyncRuntime]:
        session = self.session()
        return session, session.aio()

    def close(self) -> None:
        pid = os.getpid()
        if session := self._sessions.get(pid):
            try:
                session.close()
            finally:
                if self._sessions.get(pid) is session:  # after another thread's close, a new one may be in use
                    self._sessions.pop(pid, None)

    async def aclose(self) -> None:
        if session := self._sessions.get(os.getpid()):
            runtime = session.aio()
            closed = runtime.signal()

            def close() -> None:
                try:
                    self.close()
                finally:
                    closed.set()

            closer = Threads("latchwork")  # not the session's own, which closing waits for
            closer.submit_or_run(close)
            closer.close(wait=0)  # its thread ends with the job, even if we are cancelled
            await runtime.disconnect_after(closed)
            closer.close(wait=2)
