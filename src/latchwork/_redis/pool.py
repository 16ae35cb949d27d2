"""Blocking connections, shared between threads."""

import queue
import weakref
from collections.abc import Sequence
from typing import Any

import redis

from latchwork._redis.dialer import Dialer, pack
from latchwork._redis.faults import REDIS_ERRORS, diagnose, unsent
from latchwork._redis.target import Address


class _Connections:
    def __init__(self) -> None:
        self.idle: queue.SimpleQueue[redis.Connection] = queue.SimpleQueue()
        # Weak, so that one which an interrupt has dropped does not count against the limit for ever.
        self.open: weakref.WeakSet[redis.Connection] = weakref.WeakSet()

    def drop_idle(self) -> None:
        while True:
            try:
                self.drop(self.idle.get_nowait())
            except queue.Empty:
                return

    def drop(self, connection: redis.Connection) -> None:
        self.open.discard(connection)
        connection.disconnect()  # type: ignore[no-untyped-call]


class Pool:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self.size = dialer.max_connections
        self._servers: dict[Address, _Connections] = {}
        self._closed = False

    def exchange(self, address: Address, commands: bytes, count: int, timeout: float | None = None) -> list[Any]:
        """Send `count` commands in one write and return their replies, with the server's errors as values.

        A `timeout` marks background work, which has a deadline of its own and never queues for a connection.
        """
        server = self._servers.get(address) or self._servers.setdefault(address, _Connections())
        try:
            connection = server.idle.get_nowait()
        except queue.Empty:
            connection = self._obtain(server, address, timeout)
        try:
            connection.send_packed_command((commands,), False)  # type: ignore[no-untyped-call]
            if timeout is not None:
                if not connection.can_read(timeout):
                    raise TimeoutError
                self._reset_timeout(connection)  # redis-py 6 has gone back to the handshake's
            replies = []
            for _ in range(count):
                try:
                    replies.append(connection.read_response())
                except redis.ResponseError as error:
                    replies.append(error.with_traceback(None))
        except BaseException as error:
            # After an interrupt, the next command could read this one's reply.
            server.drop(connection)
            if not isinstance(error, REDIS_ERRORS):
                raise
            server.drop_idle()  # whatever broke this one has probably broken them
            raise diagnose(error, address) from None
        server.idle.put(connection)
        if self._closed:
            server.drop_idle()
        return replies

    def ask(self, address: Address, commands: Sequence[Sequence[str]], timeout: float) -> list[Any]:
        packed = b"".join(pack(tuple(map(str.encode, command))) for command in commands)
        return self.exchange(address, packed, len(commands), timeout)

    def close(self) -> None:
        self._closed = True
        for server in list(self._servers.values()):
            server.drop_idle()

    def _reset_timeout(self, connection: redis.Connection) -> None:
        connection.socket_timeout = self._dialer.timeout
        connection._sock.settimeout(self._dialer.timeout)  # type: ignore[attr-defined]

    def _obtain(self, server: _Connections, address: Address, timeout: float | None) -> redis.Connection:
        while timeout is None and len(server.open) >= self.size:
            try:
                return server.idle.get(timeout=0.25)
            except queue.Empty:
                continue
        connection = self._dialer.blocking(address)
        server.open.add(connection)
        try:
            # The handshake has a shorter limit than a request, so that a frozen server is soon found out.
            connection.socket_timeout = min(timeout or self._dialer.timeout, self._dialer.connect_timeout)
            connection.connect()  # type: ignore[no-untyped-call]
            self._reset_timeout(connection)
        except REDIS_ERRORS as error:
            server.drop(connection)
            fault = unsent(diagnose(error, address))
        else:
            return connection
        raise fault  # out here, with no context: a server that does not know AUTH quotes the password
