"""Delivers the wake-ups that scripts publish. They are hints: whoever waits for one also has a timer."""

import logging
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, cast

import redis

from latchwork._core.logs import Log
from latchwork._core.threads import Threads
from latchwork._core.times import clock
from latchwork._redis.dialer import Dialer, pack
from latchwork._redis.faults import REDIS_ERRORS, Transient
from latchwork._redis.private import socket_of
from latchwork._redis.target import Address
from latchwork._redis.topology.current import Topology
from latchwork.errors import LatchworkError

log = Log("latchwork")

# Seconds for which a channel stays subscribed after its last watcher.
_LINGER = 30
# Seconds of silence after which a server is pinged, and that it then has to answer.
_QUIET = 5
_PONG = 2
# Seconds until a subscription that failed is tried again.
_RETRY = 0.2
_RETRY_DENIED = 60


class _Channel:
    def __init__(self) -> None:
        self.watchers: dict[bytes, Callable[[], None]] = {}
        self.readers: dict[bytes, Callable[[bytes], None]] = {}
        # A wake-up can overtake the reply that tells a waiter to watch for it.
        self.early: deque[bytes] = deque(maxlen=256)
        self.link: _Link | None = None
        self.is_live = False
        self.retry_at = 0.0
        self.used_at = clock()

    @property
    def is_unused(self) -> bool:
        return not self.watchers and clock() - self.used_at > _LINGER

    def wake_all(self) -> None:
        for wake in list(self.watchers.values()):
            wake()


class _Link:
    """The subscriber connection to one server."""

    def __init__(self, dialer: Dialer, address: Address) -> None:
        self.address = address
        self.connection = cast(Any, dialer.blocking(address))
        self.connection.socket_timeout = dialer.connect_timeout
        self.connection.connect()
        self.socket = socket_of(self.connection)
        self.unconfirmed: deque[bytes] = deque()
        self.heard_at = clock()
        self.expires_at = clock() + dialer.max_age
        self.pinged = False

    def send(self, *command: bytes) -> None:
        self.connection.send_packed_command((pack(command),), False)


class Wakeups:
    """One thread does all the I/O, for every server and for sync and async waiters alike."""

    def __init__(self, topology: Topology, dialer: Dialer, threads: Threads) -> None:
        self._topology = topology
        self._dialer = dialer
        self._threads = threads
        self._mutex = threading.RLock()
        self._channels: dict[bytes, _Channel] = {}
        self._links: dict[Address, _Link] = {}
        self._bell: socket.socket | None = None
        """One end of a socket pair, to rouse the thread, which has the other. None while there is no thread."""
        self._closed = False

    def watch(self, name: bytes, key: bytes, wake: Callable[[], None]) -> None:
        """Call `wake` for a message that is `key` or empty, and whenever one may have been missed."""
        with self._mutex:
            channel = self._channels.get(name)
            if channel is None:
                channel = self._channels[name] = _Channel()
                self._ring()
            elif not self._bell:  # the thread could not be set up last time
                self._ring()
            channel.watchers[key] = wake
            if key in channel.early:
                wake()

    def read(self, name: bytes, key: bytes, reader: Callable[[bytes], None]) -> None:
        """Like `watch`, but `reader` is given every message, and an empty one whenever one may have been missed."""
        with self._mutex:
            self.watch(name, key, lambda: reader(b""))
            self._channels[name].readers[key] = reader

    def unwatch(self, name: bytes, key: bytes) -> None:
        with self._mutex:
            if channel := self._channels.get(name):
                channel.watchers.pop(key, None)
                channel.readers.pop(key, None)
                channel.used_at = clock()

    def is_live(self, name: bytes) -> bool:
        channel = self._channels.get(name)
        return channel is not None and channel.is_live

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            for channel in self._channels.values():
                channel.wake_all()
            self._ring()

    def _ring(self) -> None:
        if self._bell:
            with suppress(BlockingIOError):  # it is ringing already
                self._bell.send(b"!")
        elif not self._closed:
            with suppress(OSError):  # out of file descriptors, so the watcher's timer has to do
                self._bell, ear = socket.socketpair()
                self._bell.setblocking(False)
                self._threads.submit(lambda: self._keep_listening(ear))

    def _keep_listening(self, ear: socket.socket) -> None:
        """Nothing would replace this thread, so it starts afresh after any failure."""
        with ear:
            has_failed = False
            while not self._retire():
                try:
                    self._listen(ear)
                except BaseException:
                    level = logging.DEBUG if has_failed else logging.ERROR
                    log.log(level, "listening for wake-ups failed, and starts again", exc_info=True)
                    has_failed = True
                    self._disconnect()
                    time.sleep(_RETRY)

    def _listen(self, ear: socket.socket) -> None:
        """Returns, disconnected, when there is nothing more to listen for."""
        while self._channels and not self._closed:
            self._read_for(self._review(), ear)
        self._disconnect()

    def _read_for(self, seconds: float, ear: socket.socket) -> None:
        """Returns sooner if the bell rings or a subscription is lost."""
        review_at = clock() + seconds
        # A new selector each time: epoll goes on reporting a closed socket while a forked child has a copy of it.
        with selectors.DefaultSelector() as selector:
            selector.register(ear, selectors.EVENT_READ)
            for link in self._links.values():
                selector.register(link.socket, selectors.EVENT_READ, link)
            while (left := review_at - clock()) > 0:
                for ready, _ in selector.select(left):
                    if ready.data is None:
                        ear.recv(4096)
                        review_at = 0
                    elif not self._read(ready.data):
                        review_at = 0

    def _disconnect(self) -> None:
        while self._links:
            self._links.popitem()[1].connection.disconnect()
        for channel in list(self._channels.values()):
            self._lose(channel)

    def _retire(self) -> bool:
        with self._mutex:
            if self._channels and not self._closed:
                return False
            if self._bell:
                self._bell.close()
            self._bell = None
            return True

    def _review(self) -> float:
        """Bring the subscriptions in line with the watchers and the layout. Returns when to do so again."""
        for link in list(self._links.values()):
            self._keep_alive(link)
        with self._mutex:
            unused = [(name, channel) for name, channel in self._channels.items() if channel.is_unused]
            for name, _ in unused:
                del self._channels[name]
            channels = list(self._channels.items())
        for name, channel in unused:
            if channel.link and channel.link in self._links.values():  # redis-py would reopen one that was just dropped
                self._send(channel.link, b"SUNSUBSCRIBE", name)
        for name, channel in channels:
            if channel.link and channel.link.address != self._topology.server_of(name):
                self._drop(channel.link)
        missing = [(name, channel) for name, channel in channels if not channel.link and channel.retry_at <= clock()]
        if any(channel.retry_at for _, channel in missing):
            with suppress(Transient, LatchworkError):
                self._topology.survey()
        unreachable = set()
        for name, channel in missing:
            channel.retry_at = clock() + _RETRY
            address = self._topology.server_of(name)
            if address and address not in unreachable and not self._subscribe(address, name, channel):
                unreachable.add(address)
        return 1 if all(channel.link for _, channel in channels) else _RETRY

    def _subscribe(self, address: Address, name: bytes, channel: _Channel) -> bool:
        if address not in self._links:
            try:
                self._links[address] = _Link(self._dialer, address)
            except REDIS_ERRORS:
                return False
        channel.link = link = self._links[address]
        link.unconfirmed.append(name)
        return self._send(link, b"SSUBSCRIBE", name)

    def _keep_alive(self, link: _Link) -> None:
        silence = clock() - link.heard_at
        # A subscriber cannot send AUTH again, so one whose credentials may expire is replaced.
        if (link.pinged and silence > _PONG) or clock() > link.expires_at:
            self._drop(link)
        elif not link.pinged and silence > _QUIET:
            link.pinged, link.heard_at = True, clock()
            self._send(link, b"PING")

    def _send(self, link: _Link, *command: bytes) -> bool:
        try:
            link.send(*command)
        except REDIS_ERRORS:
            self._drop(link)
            return False
        return True

    def _drop(self, link: _Link) -> None:
        if self._links.get(link.address) is link:
            del self._links[link.address]
            link.connection.disconnect()
        for channel in list(self._channels.values()):
            if channel.link is link:
                self._lose(channel)

    def _lose(self, channel: _Channel) -> None:
        was_live, channel.link, channel.is_live = channel.is_live, None, False
        if was_live:
            channel.wake_all()  # they may have planned a long sleep

    def _read(self, link: _Link) -> bool:
        """Take in what a link has. False if a subscription was lost."""
        link.pinged, link.heard_at = False, clock()
        intact = True
        try:
            while True:
                try:
                    intact &= self._deliver(link, link.connection.read_response())
                except redis.ResponseError as error:
                    self._refused(link, error)
                    intact = False
                if not link.connection.can_read(0):
                    return intact
        except REDIS_ERRORS:
            self._drop(link)
            return False

    def _deliver(self, link: _Link, reply: Any) -> bool:
        if reply[0] == b"ssubscribe" and reply[1] in link.unconfirmed:  # a refused unsubscribe may have taken it
            link.unconfirmed.remove(reply[1])
        channel = self._channels.get(reply[1])
        if channel is None:
            return True
        if reply[0] == b"smessage" and reply[2]:
            with self._mutex:
                for reader in list(channel.readers.values()):
                    reader(reply[2])
                if wake := channel.watchers.get(reply[2]):
                    wake()
                else:
                    channel.early.append(reply[2])
        elif reply[0] == b"sunsubscribe":  # unasked, when the slot has moved
            self._lose(channel)
            return False
        else:
            channel.link, channel.is_live = link, True
            with self._mutex:
                channel.wake_all()
        return True

    def _refused(self, link: _Link, error: redis.ResponseError) -> None:
        channel = self._channels.get(link.unconfirmed.popleft()) if link.unconfirmed else None
        if channel is None:
            return
        self._lose(channel)
        if isinstance(error, redis.exceptions.NoPermissionError) or "unknown command" in str(error):
            channel.retry_at = clock() + _RETRY_DENIED
            _warn_of_timers(link.address)


@cache  # once in a process, however many clients and workers it has
def _warn_of_timers(address: Address) -> None:
    log.warning(
        "%s does not let this user subscribe to channels, so waiters and workers fall back on slower timers. "
        "Allow it with the ACL rules +ssubscribe +sunsubscribe +spublish and &<namespace>:*",
        address,
    )
