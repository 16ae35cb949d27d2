"""The runtime for one event loop."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from latchwork._core.runtime import drive
from latchwork._core.script import Call
from latchwork._core.threads import Threads
from latchwork._core.times import clock
from latchwork._redis.calls import BaseRuntime
from latchwork._redis.confirmation import Confirmation
from latchwork._redis.dialer import Dialer
from latchwork._redis.faults import Transient
from latchwork._redis.pipe import Pipe
from latchwork._redis.target import Address
from latchwork._redis.topology.current import Topology
from latchwork._redis.topology.layout import Layout, Server
from latchwork.errors import LatchworkError

_T = TypeVar("_T")


class LoopSignal:
    def __init__(self, runtime: "AsyncRuntime") -> None:
        self._runtime = runtime
        self._is_set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._is_set = True
        self._runtime.soon(self._wake)

    async def wait(self, timeout: float | None) -> bool:
        if not self._is_set:
            loop = self._runtime.loop
            self._waiter = loop.create_future()
            timer = None if timeout is None else loop.call_later(timeout, self._resume)
            try:
                await self._waiter
            finally:
                if timer:
                    timer.cancel()
        if not self._is_set:
            return False
        self._is_set = False
        return True

    def _wake(self) -> None:
        if self._is_set:
            self._resume()

    def _resume(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class AsyncRuntime(BaseRuntime):
    def __init__(self, topology: Topology, dialer: Dialer, threads: Threads) -> None:
        super().__init__(topology, replies_later=True)
        self.loop = asyncio.get_running_loop()
        self._dialer = dialer
        self._threads = threads
        self._pipes: dict[Address, Pipe] = {}
        self._surveying: Future[Layout | Exception] | None = None
        self._unanswered_since: float | None = None
        self._finalizer: AsyncGenerator[None, None] | None = None

    def exchange(
        self, server: Server, commands: bytes, count: int, confirmation: Confirmation | None
    ) -> Awaitable[Any]:
        pipe = self._pipes.get(server.address) or self._open_pipe(server.address)
        return pipe.submit(server.era, commands, count, confirmation)

    async def call_each(self, calls: Sequence[Call]) -> list[Any]:
        replies = await asyncio.gather(*(self.call(*call) for call in calls), return_exceptions=True)
        for reply in replies:
            if isinstance(reply, BaseException):
                raise reply
        return replies

    async def try_each(self, calls: Sequence[Call]) -> list[Any]:
        async def attempt(call: Call) -> Any:
            with suppress(LatchworkError):
                return await self.call(*call, patience=0)

        return await asyncio.gather(*map(attempt, calls))

    async def survey(self) -> Layout:
        if self._surveying is None or self._surveying.done():
            self._surveying = self._threads.attempt(self._topology.survey)
        return await self._outcome(self._surveying)

    async def off_loop(self, job: Callable[[], _T]) -> _T:
        return await self._outcome(self._threads.attempt(job))

    async def _outcome(self, attempt: Future[_T | Exception]) -> _T:
        done = self.signal()
        attempt.add_done_callback(lambda _: done.set())
        await done.wait(None)
        outcome = attempt.result()
        if isinstance(outcome, Exception):
            raise type(outcome)(*outcome.args)  # a copy, as several callers may share one attempt
        return outcome

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def signal(self) -> LoopSignal:
        return LoopSignal(self)

    def soon(self, callback: Callable[[], object]) -> None:
        """Run `callback` on the loop. Any thread may call this."""
        self._unanswered_since = self._unanswered_since or clock()
        with suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(self._answer, callback)

    def is_stalled(self) -> bool:
        since = self._unanswered_since
        return since is not None and clock() - since > 0.5

    async def disconnect(self) -> None:
        while self._pipes:
            await self._pipes.popitem()[1].close()

    async def disconnect_after(self, closed: LoopSignal) -> None:
        # Taken from `disconnect_soon`, whose clean-up is a task that could outlive the caller's `close`.
        finalizer, self._finalizer = self._finalizer, None
        await closed.wait(None)
        if finalizer:
            await finalizer.aclose()
        await self.disconnect()

    def disconnect_soon(self) -> None:
        # The loop's own hook for a dropped async generator runs the clean-up, and keeps its task alive.
        self._finalizer = None

    def _open_pipe(self, address: Address) -> Pipe:
        if self.closed:
            raise Transient("the client is closed")
        if self._finalizer is None:
            self._finalizer = self._close_with_loop()
            drive(self._finalizer.asend(None))  # up to its `yield`
        pipe = self._pipes[address] = Pipe(self._dialer, address)
        return pipe

    def _answer(self, callback: Callable[[], object]) -> None:
        self._unanswered_since = None
        callback()

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        # asyncio's only notice that a loop is ending is that it closes the async generators still open on it.
        try:
            yield
        finally:
            await self.disconnect()
