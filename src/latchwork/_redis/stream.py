"""An open asyncio connection, which matches replies with requests."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import redis
import redis.asyncio

from latchwork._redis.confirmation import Confirmation
from latchwork._redis.private import abort, transport_of
from latchwork._redis.replies import CHUNK, INCOMPLETE, reply_reader

Request: TypeAlias = tuple[bytes, int, Confirmation | None, asyncio.Future[Any]]
"""Commands, their number, what must confirm them, and where the last reply goes."""


class Stream(asyncio.BufferedProtocol):
    """redis-py connects and logs in. After that its layers would cost a third of a call, so we use the transport."""

    def __init__(
        self,
        connection: redis.asyncio.Connection,
        era: bytes,
        on_answered: Callable[[], None],
        on_lost: Callable[[BaseException], None],
    ) -> None:
        self.era = era
        self.out: deque[tuple[list[Request], Confirmation | None]] = deque()
        """The batches that have been written and not yet answered."""
        self._connection = connection
        self._on_answered = on_answered
        self._on_lost = on_lost
        self._is_closed = False
        self._buffer = memoryview(bytearray(CHUNK))
        self._reader = reply_reader()
        self._reading = self._read()
        self._transport = transport_of(connection)
        if self._transport.is_closing():
            raise redis.ConnectionError("Connection closed by server")
        self._transport.set_protocol(self)

    def write(self, batch: list[Request], commands: bytes, confirmation: Confirmation | None) -> None:
        try:
            self.out.append((batch, confirmation))
            self._transport.write(commands + confirmation.commands if confirmation else commands)
        except BaseException as error:
            self._interrupt(error)

    def close(self, fault: Exception) -> None:
        """Those who still wait for a reply get `fault`."""
        self._is_closed = True
        abort(self._connection)
        while self.out:
            fail(self.out.pop()[0], fault)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self._reader.feed(self._buffer, 0, nbytes)  # type: ignore[arg-type]
            next(self._reading)
        except BaseException as error:
            self._interrupt(error)

    def eof_received(self) -> None:
        self.connection_lost(None)  # which the loop would call only at its next turn, after more may have been written

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._is_closed:
            self._on_lost(exc or redis.ConnectionError("Connection closed by server"))

    def _interrupt(self, error: BaseException) -> None:
        """Requests and replies may now be out of step, so the connection must go."""
        if not self._is_closed:
            self._on_lost(error)
        if not isinstance(error, Exception):
            raise error

    def _read(self) -> Iterator[None]:
        """Hands out the replies that have come, and yields to wait for more."""
        while True:
            if not self.out:
                raise redis.ConnectionError("the server sent a reply that nobody asked for")
            yield from self._read_batch(*self.out[0])
            self.out.popleft()
            self._on_answered()
            if not self.out:
                yield

    def _read_batch(self, batch: list[Request], confirmation: Confirmation | None) -> Iterator[None]:
        unconfirmed = []
        for _, count, needs_confirming, future in batch:
            for _command in range(count):
                while (reply := self._next_reply()) is INCOMPLETE:
                    yield
            if needs_confirming and not isinstance(reply, Exception):
                unconfirmed.append((future, reply))
            elif not future.done():
                future.set_result(reply)
        if confirmation:
            replies = []
            for _command in range(confirmation.count):
                while (reply := self._next_reply()) is INCOMPLETE:
                    yield
                replies.append(reply)
            fault = confirmation.fault(replies)
            for future, reply in unconfirmed:
                if not future.done():
                    future.set_result(type(fault)(*fault.args) if fault else reply)

    def _next_reply(self) -> Any:
        reply = self._reader.gets()
        if isinstance(reply, redis.ConnectionError):  # such as LOADING, or a login that has expired
            raise reply
        return reply


def fail(requests: list[Request], fault: Exception) -> None:
    for *_, future in requests:
        if not future.done():
            future.set_result(type(fault)(*fault.args))
    requests.clear()
