"""Blocking connections, shared between threads."""

import queue
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import redis

from latchwork._core.times import clock
from latchwork._redis.dialer import IDLE_LIMIT, Dialer, pack
from latchwork._redis.era import ASK_ERA, check_era
from latchwork._redis.faults import REDIS_ERRORS, Replaced, TimedOut, Transient, Unsent, diagnose
from latchwork._redis.private import socket_of
from latchwork._redis.replies import CHUNK, INCOMPLETE, reply_reader
from latchwork._redis.target import Address


class _Connection:
    """redis-py connects and logs in. After that its layers would cost a fifth of a call, so we use the socket."""

    def __init__(self, dialer: Dialer, address: Address) -> None:
        self.era = b""
        self.usable_until = 0.0
        self._retires_at = clock() + dialer.max_age
        self._timeout = dialer.timeout
        self._connection = dialer.blocking(address)
        self._reader = reply_reader()

    def open(self, timeout: float) -> None:
        self._connection.socket_timeout = timeout
        self._connection.connect()  # type: ignore[no-untyped-call]
        self._socket = socket_of(self._connection)
        self._socket.settimeout(self._timeout)

    def exchange(self, commands: bytes, count: int, within: float | None) -> list[Any]:
        """`within` is a shorter limit for the first reply."""
        self._socket.sendall(commands)
        if within is not None:
            self._socket.settimeout(within)
        replies: list[Any] = []
        while len(replies) < count:
            reply = self._reader.gets()
            if reply is INCOMPLETE:
                data = self._socket.recv(CHUNK)
                if not data:
                    raise redis.ConnectionError("Connection closed by server")
                self._reader.feed(data)
                if within is not None:
                    self._socket.settimeout(self._timeout)
            elif isinstance(reply, redis.ConnectionError):  # such as LOADING, or a login that has expired
                raise reply
            else:
                replies.append(reply)
        self.usable_until = min(clock() + IDLE_LIMIT, self._retires_at)
        return replies

    def close(self) -> None:
        self._connection.disconnect()  # type: ignore[no-untyped-call]


class _Connections:
    def __init__(self) -> None:
        self.idle: queue.SimpleQueue[_Connection] = queue.SimpleQueue()
        # Weak, so that one which an interrupt has dropped does not count against the limit for ever.
        self.open: weakref.WeakSet[_Connection] = weakref.WeakSet()

    def drop_idle(self) -> None:
        while True:
            try:
                self.drop(self.idle.get_nowait())
            except queue.Empty:
                return

    def drop(self, connection: _Connection) -> None:
        self.open.discard(connection)
        connection.close()


class Pool:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self.max_connections = dialer.max_connections
        self._servers: dict[Address, _Connections] = {}
        self._closed = False

    def exchange(
        self, address: Address, era: bytes, commands: bytes, count: int, timeout: float | None = None
    ) -> list[Any]:
        """Send `count` commands in one write and return their replies, with the server's errors as values.

        With an `era`, they go only to a server that is in it. A `timeout` marks background work, which has a deadline
        of its own and never queues for a connection.
        """
        server = self._servers.get(address) or self._servers.setdefault(address, _Connections())
        try:
            connection = server.idle.get_nowait()
        except queue.Empty:
            connection = self._obtain(server, address, may_wait=timeout is None)
        while 0 < connection.usable_until < clock():
            server.drop(connection)
            connection = self._obtain(server, address, may_wait=timeout is None)
        is_sent = False
        try:
            if not connection.usable_until:
                # The handshake has a shorter limit than a request, so that a frozen server is soon found out.
                connection.open(min(timeout or self._dialer.timeout, self._dialer.connect_timeout))
            if era and connection.era != era:
                check_era(connection.exchange(ASK_ERA, 1, timeout or self._dialer.connect_timeout)[0], era, address)
                connection.era = era
            is_sent = True
            replies = connection.exchange(commands, count, timeout)
        except BaseException as error:
            # After an interrupt, the next command could read this one's reply.
            server.drop(connection)
            if not isinstance(error, (*REDIS_ERRORS, Replaced)):
                raise
            server.drop_idle()  # whatever broke this one has probably broken them
            fault = diagnose(error, address)
        else:
            server.idle.put(connection)
            if self._closed:
                server.drop_idle()
            return replies
        # Raised out here, with no context: a server that does not know AUTH quotes the password.
        raise Unsent(*fault.args) if isinstance(fault, TimedOut) and not is_sent else fault

    def ask(
        self, address: Address, commands: Sequence[Sequence[str | bytes]], timeout: float, era: bytes = b""
    ) -> list[Any]:
        """`exchange` for commands that change nothing."""
        words = ([word.encode() if isinstance(word, str) else word for word in command] for command in commands)
        packed = b"".join(pack(tuple(command)) for command in words)
        had_connections = address in self._servers and not self._servers[address].idle.empty()
        try:
            return self.exchange(address, era, packed, len(commands), timeout)
        except Transient as fault:
            if not had_connections or isinstance(fault, (TimedOut, Unsent)):
                raise
        return self.exchange(address, era, packed, len(commands), timeout)  # the idle connection had been closed

    def close(self) -> None:
        self._closed = True
        for server in list(self._servers.values()):
            server.drop_idle()

    def _obtain(self, server: _Connections, address: Address, *, may_wait: bool) -> _Connection:
        """One that has yet to be opened, or at the limit the next that is given back."""
        while may_wait and len(server.open) >= self.max_connections:
            with suppress(queue.Empty):
                return server.idle.get(timeout=0.25)
        server.open.add(connection := _Connection(self._dialer, address))
        return connection
