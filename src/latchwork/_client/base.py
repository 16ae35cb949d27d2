"""What the two clients share: their settings, and the declarations, which do no I/O."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timezone
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar
from zoneinfo import ZoneInfo

from latchwork._core.checks import count, name_bytes, quoted
from latchwork._core.times import Duration
from latchwork._cron.declaration import Declaration, calendar, fixed_rate
from latchwork._cron.schedule import Schedule
from latchwork._cron.types import Missed, Overlap, Tick
from latchwork._locks.decorator import Function, locked
from latchwork._locks.lock import lock_options
from latchwork._messages.types import Rate
from latchwork._redis.session import Hub, Settings
from latchwork._worker.declarations import Declarations
from latchwork._worker.options import WorkerOptions
from latchwork._worker.runs import Around

if TYPE_CHECKING:
    from latchwork._worker.worker import Worker

_Job = TypeVar("_Job", bound=Callable[[], Any] | Callable[[Tick], Any])


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str = "latchwork",
        replicas: int | None = None,
        allow_eviction: bool = False,
        redis_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Connects at first use, so it is safe to make at import time.

        Args:
            url: The server. By default the environment variable `LATCHWORK_URL`.
            namespace: Starts every key, and keeps applications on one server apart.
            replicas: How many replicas must confirm each write. By default all that could be promoted.
            allow_eviction: Use a server even if its memory policy can delete locks and messages.
            redis_options: redis-py connection settings, such as for TLS and credentials.
        """
        if url is not None and not isinstance(url, str):
            raise TypeError(f"url must be a str, not {type(url).__name__}")
        name_bytes(namespace, "namespace")
        if replicas is not None:
            count(replicas, "replicas", least=0, most=1000)
        if not isinstance(allow_eviction, bool):
            raise TypeError(f"allow_eviction must be True or False, not {type(allow_eviction).__name__}")
        if not isinstance(redis_options, Mapping | None):
            raise TypeError(f"redis_options must be a mapping, not {type(redis_options).__name__}")
        self._hub = Hub(Settings(url, namespace, replicas, allow_eviction, dict(redis_options or {})))
        self._declarations = Declarations()

    @classmethod
    def _face_of(cls, client: "BaseClient") -> Self:
        face = cls.__new__(cls)
        face._hub, face._declarations = client._hub, client._declarations
        return face

    @property
    def namespace(self) -> str:
        return self._hub.settings.namespace

    def __repr__(self) -> str:
        return f"<{type(self).__name__} in the namespace {quoted(self.namespace)}>"

    def locked(
        self,
        name: str,
        *more_names: str,
        ttl: Duration = 30,
        wait: Duration | None = None,
        max_hold: Duration | None = None,
        shared: bool = False,
        reentrant: bool = False,
        on_lost: Callable[[Any], object] | None = None,
    ) -> Callable[[Function], Function]:
        """Run each call of a plain or async function under a lock. The options are those of `lock`.

        The name is filled from the call's arguments, as in `"order:{order.id}"`. Several are taken as by `lock_all`.
        """
        names = name, *more_names
        for template in names:
            name_bytes(template, "a lock's name")
        options = lock_options(
            ttl=ttl, wait=wait, max_hold=max_hold, shared=shared, reentrant=reentrant, on_lost=on_lost
        )
        return lambda function: locked(self._hub, names, options, function)

    def cron(
        self,
        expression: str,
        *,
        name: str,
        tz: str | ZoneInfo | timezone = "UTC",
        overlap: Overlap = "skip",
        missed: Missed = "latest",
        retries: int = 0,
        at_most_once: bool = False,
        timeout: Duration | None = None,
        process: bool = False,
        max_memory: int | None = None,
    ) -> Callable[[_Job], _Job]:
        """Declare a job that runs once per tick across all processes. The function takes a `Tick`, or nothing.

        Args:
            expression: Five fields as in crontab, six as in Spring, or a macro such as `@hourly`.
            name: The job's identity on the server.
            tz: The zone whose clock the expression reads.
            overlap: While a run is going, "skip" the next tick, or "allow" it to run beside it.
            missed: Of the ticks that nobody was up for, run the "latest", "all" (the last 100), or "skip" them.
            retries: How often a run that raises is tried again.
            at_most_once: Do not run a tick again if its process dies.
            timeout: When to stop a run, which counts as a failure. A plain function needs `process=True` for it.
            process: Run it in a child process.
            max_memory: Bytes. A child that has grown past this is replaced between runs.
        """
        timetable = calendar(Schedule(expression, tz))
        job = Declaration(timetable, name, overlap, missed, retries, at_most_once, timeout, process, max_memory)
        return self._declare(job)

    def every(
        self,
        interval: Duration,
        *,
        name: str,
        overlap: Overlap = "skip",
        missed: Missed = "latest",
        retries: int = 0,
        at_most_once: bool = False,
        timeout: Duration | None = None,
        process: bool = False,
        max_memory: int | None = None,
    ) -> Callable[[_Job], _Job]:
        """Like `cron`, at a fixed rate. Ticks are the multiples of `interval` since 1970: no restart moves them."""
        timetable = fixed_rate(interval)
        job = Declaration(timetable, name, overlap, missed, retries, at_most_once, timeout, process, max_memory)
        return self._declare(job)

    def around(self, function: Function) -> Function:
        """Enter a context manager around every run of a handler or job, on that run's thread or task.

        Decorate a generator function, or a function that returns a context manager. It may take the message or tick.
        An async one applies to async runs only.
        """
        self._declarations.arounds.append(Around(function))
        return function

    @staticmethod
    def _checked_rate(rate: Rate) -> Rate:
        if not isinstance(rate, Rate):
            raise TypeError(f"rate must be a Rate, as in latchwork.Rate(10, per=1), not {type(rate).__name__}")
        return rate

    def _declare(self, job: Declaration) -> Callable[[_Job], _Job]:
        def register(function: _Job) -> _Job:
            job.bind(function)
            self._declarations.add_job(job)
            return function

        return register

    def _worker(self, queues: Iterable[str] | None, cron: bool, options: WorkerOptions) -> Callable[[], "Worker"]:
        from latchwork._worker.worker import Worker  # here, as a process that only locks or sends needs none of it

        return partial(Worker, self._hub, self._declarations.selector(queues, cron), options)
