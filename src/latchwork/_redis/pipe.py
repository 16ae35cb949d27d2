"""One asyncio connection on which concurrent calls are pipelined."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any

from latchwork._core.times import clock
from latchwork._redis.confirmation import Confirmation
from latchwork._redis.dialer import IDLE_LIMIT, Dialer
from latchwork._redis.era import ASK_ERA, check_era, replaced
from latchwork._redis.faults import REDIS_ERRORS, Replaced, TimedOut, Transient, diagnose, unsent
from latchwork._redis.private import abort, transport_of
from latchwork._redis.stream import Request, Stream, fail
from latchwork._redis.target import Address

_BATCH = 500
_UNDIVIDED = 8
_BATCH_BYTES = 1 << 20
_MOST_OUT = 2  # batches, which also bounds the transport's buffer


class Pipe:
    """A lone call is written at once. Concurrent ones go in batches, each in one write and under one WAIT.

    Replies are read by the event loop's callbacks, so a caller's cancellation never leaves half of one behind.
    """

    def __init__(self, dialer: Dialer, address: Address) -> None:
        self._dialer = dialer
        self._address = address
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()  # so that callbacks keep no caller's variables alive
        self._stream: Stream | None = None
        self._connecting: asyncio.Task[Stream] | None = None
        self._waiting: list[Request] = []
        self._is_crowded = False
        self._era = b""
        self._usable_until = self._retires_at = 0.0
        self._watchdog = _Watchdog(self._loop, self._context, self._time_out)

    def submit(self, era: bytes, commands: bytes, count: int, confirmation: Confirmation | None) -> asyncio.Future[Any]:
        """With an `era`, the commands go only to a server that is in it."""
        if era != self._era:
            self._era, self._usable_until = era, 0
            fail(self._waiting, replaced(self._address))
        future = self._loop.create_future()
        request, stream, now = (commands, count, confirmation, future), self._stream, clock()
        if stream and not (stream.out or self._waiting or self._is_crowded) and now < self._usable_until:
            self._write(stream, [request], commands, confirmation, now)
        else:
            if not self._waiting:
                self._flush_soon()
            self._waiting.append(request)
        return future

    async def close(self) -> None:
        self._watchdog.stop()
        connecting = self._connecting
        self._break(Transient("the client is closed"))
        if connecting:
            await asyncio.wait([connecting])
        await asyncio.sleep(0)  # the socket closes at the loop's next turn

    def _flush_soon(self) -> None:
        """After the callers that are ready to run have had their turn to submit."""
        self._loop.call_soon(self._flush, context=self._context)

    def _flush(self) -> None:
        stream, now = self._stream, clock()
        if stream and now < self._usable_until:
            while self._waiting and len(stream.out) < _MOST_OUT:
                if batch := self._next_batch(stream):
                    commands, _, confirmations, _ = zip(*batch, strict=True)
                    newest = next(filter(None, reversed(confirmations)), None)
                    self._write(stream, batch, b"".join(commands), newest, now)
        elif self._waiting and not self._connecting and not (stream and stream.out):
            self._reconnect()

    def _next_batch(self, stream: Stream) -> list[Request]:
        # Half of a crowd at a time, so that client and server work at once instead of by turns.
        crowd = len(self._waiting) + (len(stream.out[0][0]) if stream.out else 0)
        self._is_crowded = crowd > 1
        most = min(_BATCH, max(_UNDIVIDED, (crowd + 1) // 2))
        size = taken = 0
        for request in self._waiting:
            taken += 1
            size += len(request[0])
            if taken == most or size > _BATCH_BYTES:
                break
        batch = [request for request in self._waiting[:taken] if not request[3].done()]
        del self._waiting[:taken]
        return batch

    def _write(
        self, stream: Stream, batch: list[Request], commands: bytes, confirmation: Confirmation | None, now: float
    ) -> None:
        stream.write(batch, commands, confirmation)
        self._watchdog.allow(self._dialer.timeout)
        self._usable_until = min(now + IDLE_LIMIT, self._retires_at)

    def _answered(self) -> None:
        if self._waiting:
            self._flush_soon()

    def _reconnect(self) -> None:
        self._drop_stream(Transient(f"the connection to {self._address} was replaced"))
        self._watchdog.allow(self._dialer.connect_timeout)
        self._connecting = self._loop.create_task(self._connect(self._era), context=self._context)
        self._connecting.add_done_callback(self._connected, context=self._context)

    async def _connect(self, era: bytes) -> Stream:
        connection = self._dialer.asynchronous(self._address)
        try:
            await connection.connect()  # type: ignore[no-untyped-call]
            if era:
                transport_of(connection).write(ASK_ERA)
                check_era(await connection.read_response(disconnect_on_error=False), era, self._address)
            return Stream(connection, era, self._answered, self._lost)
        except BaseException:
            abort(connection)
            raise

    def _connected(self, task: asyncio.Task[Stream]) -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        is_wanted = task is self._connecting
        if error and is_wanted:
            self._break(self._fault_of(error))
        elif not error and not is_wanted:
            task.result().close(Transient("the connection is not needed"))
        elif not error:
            self._connecting, self._stream = None, task.result()
            self._retires_at = clock() + self._dialer.max_age
            self._usable_until = clock() + IDLE_LIMIT if self._stream.era == self._era else 0
            self._flush()

    def _lost(self, error: BaseException) -> None:
        if self._stream and self._stream.out:
            self._break(self._fault_of(error))
        else:  # an idle connection was closed, which no caller need know
            self._drop_stream(self._fault_of(error))

    def _time_out(self) -> None:
        if self._connecting or (self._stream and self._stream.out):
            self._break(TimedOut(f"{self._address} did not answer in time"))
        elif self._stream and (left := self._usable_until - clock()) > 0:
            self._watchdog.allow(left)
        else:  # it will not be used again
            self._drop_stream(Transient("the connection was idle"))

    def _fault_of(self, error: BaseException) -> Exception:
        if isinstance(error, (*REDIS_ERRORS, Replaced)):
            return diagnose(error, self._address)
        return Transient(f"the connection to {self._address} was interrupted ({type(error).__name__})")

    def _break(self, fault: Exception) -> None:
        connecting, self._connecting = self._connecting, None
        if connecting:
            connecting.cancel()
        self._drop_stream(fault)
        fail(self._waiting, unsent(fault))

    def _drop_stream(self, fault: Exception) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close(fault)


class _Watchdog:
    """Calls back once a deadline has passed. One timer serves many deadlines: one each would cost a tenth of a call."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, context: contextvars.Context, expire: Callable[[], None]
    ) -> None:
        self._loop = loop
        self._context = context
        self._expire = expire
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = self._planned = 0.0

    def allow(self, seconds: float) -> None:
        self._deadline = deadline = self._loop.time() + seconds
        if self._timer is None or self._planned > deadline:
            self.stop()
            self._timer, self._planned = self._loop.call_at(deadline, self._check, context=self._context), deadline

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check(self) -> None:
        self._timer, now = None, self._loop.time()
        if now - self._planned > 0.1:
            # The loop was blocked, so the server has not had its chance yet.
            self.allow(max(1, self._deadline - now))
        elif self._deadline > self._planned:
            self.allow(self._deadline - now)
        else:
            self._expire()
