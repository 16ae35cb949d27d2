"""Blocking connections, shared between threads."""

import os
import queue
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import redis

from latchwork._core.times import clock
from latchwork._redis.dialer import IDLE_LIMIT, Dialer, pack
from latchwork._redis.era import ASK_ERA, check_era
from latchwork._redis.faults import REDIS_ERRORS, Replaced, TimedOut, Transient, Unsent, diagnose, unsent
from latchwork._redis.private import socket_of
from latchwork._redis.replies import CHUNK, INCOMPLETE, reply_reader
from latchwork._redis.target import Address

_QUICK_REPLY = 0.00006  # seconds
_MOST_SLEEPS = 1000


class _Connection:
    """redis-py connects and logs in. After that its layers would cost a fifth of a call, so we use the socket."""

    def __init__(self, dialer: Dialer, address: Address) -> None:
        self.era = b""
        self.is_open = False
        self.usable_until = clock() + IDLE_LIMIT
        self.retires_at = clock() + dialer.max_age
        self._timeout = dialer.timeout
        self._connection = dialer.blocking(address)
        self._buffer = bytearray(CHUNK)
        self._reader = reply_reader()
        self._sleeps = self._sleeps_left = 0

    def open(self, timeout: float) -> None:
        self._connection.socket_timeout = timeout
        self._connection.connect()  # type: ignore[no-untyped-call]
        self._socket = socket_of(self._connection)
        self._socket.settimeout(self._timeout)
        # The socket's own methods ask the kernel before each read and write. Without TLS we can do without them.
        self._fd = None if isinstance(self._connection, redis.SSLConnection) else self._socket.fileno()
        self.is_open = True

    def exchange(self, commands: bytes, count: int, within: float | None) -> list[Any]:
        """`within` is a shorter limit for the first reply."""
        sock, reader, fd = self._socket, self._reader, self._fd
        sent = 0 if fd is None else os.write(fd, commands)  # between requests there is always some room
        if sent < len(commands):
            sock.sendall(memoryview(commands)[sent:])
        if within is not None:
            sock.settimeout(within)
        size = (fd is not None and self._read_quick_reply(fd)) or sock.recv_into(self._buffer)
        if within is not None:
            sock.settimeout(self._timeout)
        replies: list[Any] = []
        while size:
            reader.feed(self._buffer, 0, size)  # type: ignore[arg-type]
            while (reply := reader.gets()) is not INCOMPLETE:
                if isinstance(reply, redis.ConnectionError):  # such as LOADING, or a login that has expired
                    raise reply
                replies.append(reply)
                if len(replies) == count:
                    return replies
            size = sock.recv_into(self._buffer)
        raise redis.ConnectionError("Connection closed by server")

    def _read_quick_reply(self, fd: int) -> int:
        """Wait a moment without sleeping, and return how many bytes have come.

        With a server on the same host, waking up takes a sixth of a call. Where replies are slower, as over a network
        or on a busy host, each miss doubles the number of calls that sleep at once.
        """
        if self._sleeps_left:
            self._sleeps_left -= 1
            return 0
        give_up_at, buffers = clock() + _QUICK_REPLY, [self._buffer]
        while clock() < give_up_at:
            try:
                size = os.readv(fd, buffers)
            except BlockingIOError:
                continue
            self._sleeps = 0
            return size
        self._sleeps = self._sleeps_left = min(2 * self._sleeps + 1, _MOST_SLEEPS)
        return 0

    def close(self) -> None:
        self._connection.disconnect()  # type: ignore[no-untyped-call]


class _Connections:
    """Those to one server. No lock guards them, as a signal handler may make a call in the middle of another."""

    def __init__(self) -> None:
        self.idle: deque[_Connection] = deque()
        """The last to be used is the first to be used again, so that those left from a burst go stale."""
        # Weak, so that one which an interrupt has dropped does not count against the limit for ever.
        self.open: weakref.WeakSet[_Connection] = weakref.WeakSet()
        self.waiters: deque[queue.SimpleQueue[None]] = deque()

    def wait_for_idle(self) -> None:
        """Returns when one has been given back, or soon anyway."""
        self.waiters.append(wake_up := queue.SimpleQueue[None]())
        try:
            if not self.idle:
                with suppress(queue.Empty):
                    wake_up.get(timeout=0.25)
        finally:
            with suppress(ValueError):  # it has been woken
                self.waiters.remove(wake_up)

    def wake_one(self) -> None:
        with suppress(IndexError):
            self.waiters.popleft().put(None)

    def drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.drop(self.idle.pop())

    def drop_stale(self) -> None:
        with suppress(IndexError):
            while self.idle[0].usable_until < clock():
                self.drop(self.idle.popleft())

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
            connection = server.idle.pop()
        except IndexError:
            connection = self._obtain(server, address, may_wait=timeout is None)
        while (now := clock()) > connection.usable_until or now > connection.retires_at:
            server.drop(connection)
            connection = self._obtain(server, address, may_wait=timeout is None)
        connection.usable_until = now + IDLE_LIMIT
        is_sent = False
        try:
            if not connection.is_open:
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
            server.idle.append(connection)
            if server.waiters:
                server.wake_one()
            if self._closed:
                server.drop_idle()
            return replies
        # Raised out here, with no context: a server that does not know AUTH quotes the password.
        raise fault if is_sent else unsent(fault)

    def ask(
        self, address: Address, commands: Sequence[Sequence[str | bytes]], timeout: float, era: bytes = b""
    ) -> list[Any]:
        """`exchange` for commands that change nothing."""
        words = ([word.encode() if isinstance(word, str) else word for word in command] for command in commands)
        packed = b"".join(pack(tuple(command)) for command in words)
        had_connections = address in self._servers and bool(self._servers[address].idle)
        try:
            return self.exchange(address, era, packed, len(commands), timeout)
        except Transient as fault:
            if not had_connections or isinstance(fault, (TimedOut, Unsent)):
                raise
        return self.exchange(address, era, packed, len(commands), timeout)  # the idle connection had been closed

    def trim(self) -> None:
        """Close the connections that have gone unused, as after a burst or to a server that has left."""
        for server in list(self._servers.values()):
            server.drop_stale()

    def close(self) -> None:
        self._closed = True
        for server in list(self._servers.values()):
            server.drop_idle()

    def _obtain(self, server: _Connections, address: Address, *, may_wait: bool) -> _Connection:
        """An idle one, or one that has yet to be opened, or at the limit one that is given back."""
        while True:
            with suppress(IndexError):
                return server.idle.pop()
            if not may_wait or len(server.open) < self.max_connections:
                server.open.add(connection := _Connection(self._dialer, address))
                return connection
            server.wait_for_idle()
