"""A worker's life: it serves until it is told to stop, and then shuts down without losing a run.

Each phase is one group of supervised tasks, with a task for each service:

    serving      until `stop`, a cancellation or a failure
    grace        until the runs have ended and are reported, or the grace is over
    hand-back    until the server knows of the runs that were cut off
    lingering    only if threads outlast all that: on a loop of its own, until they end
"""

import asyncio
import contextvars
import math
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial

from latchwork._core.logs import Log
from latchwork._core.threads import Threads
from latchwork._core.times import clock
from latchwork._redis.session import Hub
from latchwork._worker import processes
from latchwork._worker.cap import Cap
from latchwork._worker.consumer import Consumer
from latchwork._worker.declarations import Declarations, Duty
from latchwork._worker.idle import until_idle
from latchwork._worker.long_runs import LongRuns
from latchwork._worker.loops import LoopThread
from latchwork._worker.options import WorkerOptions
from latchwork._worker.registration import Registration
from latchwork._worker.runner import Runner
from latchwork._worker.service import Service
from latchwork._worker.serving import Activity, Spawn, log_held_up, serve, serve_duty, supervised
from latchwork._worker.watchdog import Watchdog

log = Log("latchwork.worker")

_HAND_BACK_WITHIN = 1.5
_LAST_REPORT_WITHIN = 5
_DECLARATIONS_POLL = 0.5
_LOOP_OVERDUE = 0.25


class Worker:
    """Serves once, on the loop that awaits `serve`. Any thread may make it, and call `stop`."""

    def __init__(self, hub: Hub, select: Callable[[], Declarations], options: WorkerOptions) -> None:
        if processes.importing.is_set():
            raise RuntimeError("importing it starts a worker")
        self.grace = options.grace
        self.has_cut_off_runs = False
        self._client_session = hub.session()
        # Connections of its own: a thread that outlasts the client's `close` must keep its claim, and report its end.
        self._hub = Hub(hub.settings)
        self._hub.session().skew = self._client_session.skew
        self._select = select
        self._served = Declarations()
        self._services: dict[Service, Activity] = {}
        self._duties: list[Duty] = []
        self._options = options
        self._limit = options.concurrency or select().extensions.concurrency
        self._cap = Cap(self._limit) if self._limit else None
        self._alarm_threads = Threads("latchwork-alarm")
        self._context = contextvars.copy_context()
        self._has_started = self._has_failed = False
        self._grace_ends = [math.inf]  # the earliest counts; threads can append to a list without a lock
        self._changed = asyncio.Event()
        self._has_stopped = threading.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    def stop(self, *, hurry: bool = False) -> None:
        self._grace_ends.append(clock() + (0 if hurry else self.grace))
        if loop := self._loop:
            with suppress(RuntimeError):  # it has been closed
                loop.call_soon_threadsafe(self._changed.set)

    async def serve(self, started: Callable[[], object] = lambda: None) -> None:
        """Raises if the worker cannot start, or once it has shut down because one of its tasks failed."""
        self._loop = asyncio.get_running_loop()
        self._runner = Runner(self._select().arounds, self._limit, self._context)
        self._long_runs = LongRuns(self._runner)
        self._registration = Registration(self._hub.session(), self._hub.prefix, self._runner.start)
        self._watchdog = Watchdog(
            self._runner,
            on_check=self._check,
            on_stalled=self._registration.set_stalled,
            on_frozen_clock=self._wake_all,
        )
        with ExitStack() as stack:
            stack.callback(self._has_stopped.set)
            self._client_session.before_close.append(self._stop_for_close)
            stack.callback(self._client_session.before_close.remove, self._stop_for_close)
            if port := self._options.health_port:
                from latchwork._worker.health import probes  # here, as `http.server` is slow to import

                stack.enter_context(probes(port, {"/live": self._is_live, "/ready": self._is_ready}))
            self._watchdog.start()
            stack.callback(self._watchdog.stop)
            try:
                await self._serve_until_stopped(started)
            except Exception:
                self._has_failed = True
                raise
            finally:
                await self._shut_down()

    def _is_live(self) -> bool:
        return not (self._has_failed or self._watchdog.is_stalled)

    def _is_ready(self) -> bool:
        is_serving = self._has_started and min(self._grace_ends) == math.inf
        is_held_up = any(activity.is_failing for activity in list(self._services.values()))
        return self._is_live() and is_serving and self._registration.is_in_touch and not is_held_up

    async def _serve_until_stopped(self, started: Callable[[], object]) -> None:
        async with self._phase() as spawn:
            await self._warn_of_servers_that_forget()
            await self._open(self._select(), spawn)
            say = log.info if self._services else log.warning
            say("serving; queues: %d, jobs: %d", len(self._served.handlers), len(self._served.jobs))
            spawn("later declarations", partial(self._open_later_declarations, spawn))
            if self._options.until_idle:
                spawn("stopping when idle", self._stop_when_idle)
            self._has_started = True
            started()
            await self._until(lambda: min(self._grace_ends) < math.inf)

    async def _stop_when_idle(self) -> None:
        await until_idle(self._hub.session(), self._select, self._services, self._runner)
        log.info("stopping, as nothing is due")
        self.stop()

    async def _warn_of_servers_that_forget(self) -> None:
        layout = await self._hub.session().aio().layout()
        at_risk = [
            str(server.address)
            for server in layout.servers
            if server.info.get("aof_enabled") == "0"
            and server.info.get("loading") != "1"  # while it reads its append-only file, it says that it has none
            and not (server.confirmation and server.confirmation.needed)
        ]
        if at_risk and not self._hub.settings.sandbox:
            log.warning(
                "a crash of the server at %s would lose messages: it has no append-only file, and no replica that "
                "must confirm writes. Run CONFIG SET appendonly yes and put the same in its conf file, or add a "
                "replica and leave the client's replicas= unset",
                ", ".join(at_risk),
            )

    async def _open(self, declared: Declarations, spawn: Spawn) -> None:
        new = declared.without(self._served)
        if not self._hub.settings.sandbox:  # a child's own client would use the real server
            await self._runner.pools.open(new)
        services = await self._registration.open(new)
        self._served = declared
        if not self._cap:  # which shares its slots out by service
            services += filter(None, [one.add_drainer() for one in services if isinstance(one, Consumer)])
        for service in services:
            self._services[service] = Activity()
            service.interrupt = self._runner.interrupt
            if isinstance(service, Consumer):
                self._runner.look_ahead_for(service)
            if self._cap:
                self._cap.add(service)
                service.take_slots = partial(self._cap.take, service)
        leases = [handler.terms.lease for handler in declared.handlers.values()]
        self._watchdog.shortest_lease = min([self._watchdog.shortest_lease, *leases])
        self._spawn_services(services, spawn)
        self._spawn_new_duties(spawn)

    def _spawn_new_duties(self, spawn: Spawn) -> None:
        for duty in self._served.extensions.duties[len(self._duties) :]:
            self._duties.append(duty)
            spawn(duty.label, partial(serve_duty, duty, self._hub.session()))

    async def _open_later_declarations(self, spawn: Spawn) -> None:
        """Serve what is declared after the start, as by a module that is imported at its first use."""
        is_failing = False
        while True:
            await asyncio.sleep(_DECLARATIONS_POLL)
            self._spawn_new_duties(spawn)
            if (declared := self._select()) == self._served:
                continue
            try:
                await self._open(declared, spawn)
                is_failing = False
            except Exception as error:
                if not is_failing:
                    log_held_up("a handler or job that was declared after the start", error)
                is_failing = True

    async def _shut_down(self) -> None:
        """A cancellation or a failure ends only the phase that it strikes."""
        self.stop()
        for service in self._services:
            service.is_stopping = True
        try:
            await self._give_grace()
        finally:
            try:
                async with self._runner.pools.closing():
                    await self._hand_back()
            finally:
                if any(service.running or service.has_unreported() for service in self._services):
                    self._registration.linger()
                    LoopThread("latchwork", self._linger)  # the caller wants its own loop back
                else:
                    await self._close()

    async def _give_grace(self) -> None:
        async with self._phase() as spawn:
            spawn("leaving the list of workers", self._registration.stop_serving)
            await self._until(
                lambda: clock() >= min(self._grace_ends) or not any(one.needs_grace() for one in self._services),
                min(self._grace_ends) - clock(),
            )

    async def _hand_back(self) -> None:
        self._cut_off_runs()
        self._runner.recall()
        async with self._phase():
            await self._until(lambda: all(service.may_vanish() for service in self._services), _HAND_BACK_WITHIN)

    async def _linger(self) -> None:
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._close)
                await stack.enter_async_context(self._phase())
                await self._until(lambda: not any(service.running for service in self._services))
                # If the server stays away for longer, the claims lapse.
                await self._until(lambda: not any(one.has_unreported() for one in self._services), _LAST_REPORT_WITHIN)
        except Exception:  # nobody is left to raise it to
            log.exception("the worker could not see its last runs out")

    async def _close(self) -> None:
        for service in self._services:
            service.close()
        self._alarm_threads.close(wait=1)
        self._runner.threads.close(wait=0 if self._runner.running else 1)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._registration.leave()
        finally:
            await self._hub.aclose()

    @asynccontextmanager
    async def _phase(self) -> AsyncIterator[Spawn]:
        async with supervised() as spawn:
            self._spawn_services(self._services, spawn)
            yield spawn

    def _spawn_services(self, services: Iterable[Service], spawn: Spawn) -> None:
        for service in services:
            after_step = partial(self._after_step, service)
            spawn(service.label, partial(serve, service, self._services[service], self._alarm_threads, after_step))

    def _after_step(self, service: Service) -> None:
        if self._cap:
            self._runner.start_waiting()
            self._cap.after_step(service)
        if service.is_stopping:
            self._changed.set()

    async def _until(self, condition: Callable[[], bool], seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
                    self._changed.clear()

    def _cut_off_runs(self) -> None:
        """The grace is over, and the process may end at any moment. Any thread may call this."""
        running = self._runner.running.copy()
        if not running or self.has_cut_off_runs:
            return
        self.has_cut_off_runs = True
        for service in set(running.values()):
            service.prepare_to_vanish()
        for run, service in running.items():
            name, fields = service.name(run.claim.id)
            log.warning("%s was still running when the worker's grace ended", name, extra=fields)

    def _check(self) -> None:
        """Called by the watchdog."""
        self._enforce_grace()
        self._registration.set_long_runs(self._long_runs.check())

    def _enforce_grace(self) -> None:
        """For a loop that is blocked and so misses the end of the grace."""
        if clock() > min(self._grace_ends) + _LOOP_OVERDUE and self._runner.running and not self.has_cut_off_runs:
            self._cut_off_runs()
            self._registration.linger()

    def _wake_all(self) -> None:
        self._changed.set()
        for service in self._services:
            service.nudge()

    def _stop_for_close(self) -> None:
        self.stop(hurry=True)
        if asyncio._get_running_loop() is not self._loop:
            self._has_stopped.wait(2 * _HAND_BACK_WITHIN)
