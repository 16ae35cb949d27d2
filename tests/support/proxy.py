"""A TCP proxy that breaks the network between clients and one server."""

import asyncio
import functools
import socket
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import hiredis

from tests.support.blocking import BackgroundLoop
from tests.support.reaper import Port
from tests.support.servers import HOST


def _on_loop(method):
    @functools.wraps(method)
    def call(self, *args, **kwargs):
        return self._background.call(method, self, *args, **kwargs)

    return call


class _Trap(threading.Event):
    def __init__(self, matching):
        super().__init__()
        self.matching = matching

    def catches(self, requests):
        return any(self.matching in b" " + request for request in requests)


@dataclass(eq=False)
class _Link:
    client: asyncio.StreamWriter
    server: asyncio.StreamWriter
    subscriber: bool = False
    silenced: bool = False
    drop: _Trap | None = None
    late_reply: _Trap | None = None

    def cut(self):
        self.client.transport.abort()
        self.server.transport.abort()


class Proxy:
    """Stands before a `Server` that has no TLS, until its `with` block ends. Clients connect to `url`.

    `requests` lists every command that clients sent, as its words joined by spaces, and `matching` is bytes to look
    for in that: a lock's name, say, or b"EVALSHA". A leading space marks the start of a word. A fault that waits for a
    request returns a `threading.Event`, set once it has struck: assert on that, or the test may prove nothing.
    `restore()` ends every fault.
    Many proxies cost less if they share one `BackgroundLoop`.
    """

    def __init__(self, server, background=None):
        self.requests = []
        self._target = server.own_port
        self._links = set()
        self._listener = self._released = None
        with ExitStack() as cleanup:
            port = Port()
            cleanup.callback(port.release)
            self.port, self.url = port.number, server.url_at(port.number)
            self._background = background or cleanup.enter_context(BackgroundLoop())
            self.restore()
            cleanup.callback(self.refuse)
            self._cleanup = cleanup.pop_all()

    def count(self, matching=b""):
        """How many matching requests clients have sent."""
        return sum(matching in request for request in self.requests)

    @_on_loop
    def drop_reply(self, matching=b""):
        """Let the server run the next matching request, and cut its connection instead of passing the reply on.

        NOSCRIPT is let through, since nothing ran: the next matching request is taken instead.
        """
        self._drops.append(_Trap(matching))
        return self._drops[-1]

    @_on_loop
    def hold_requests(self, matching=b""):
        """Keep matching requests, and all behind them, until `release()`. They arrive even if the client has left."""
        self._held_requests = _Trap(matching)
        return self._held_requests

    @_on_loop
    def hold_replies(self, matching=None):
        """Keep all that the server sends until `release()`, or only on connections that send a matching request."""
        self._held_replies = _Trap(matching)
        return self._held_replies

    @_on_loop
    def release(self):
        """Deliver what was held, and hold no more."""
        self._release()

    @_on_loop
    def cut(self, *, subscribers_only=False):
        """Cut the connections that are open, and return how many. New ones are accepted."""
        return self._cut([link for link in self._links if link.subscriber or not subscribers_only])

    @_on_loop
    def switch_to(self, server):
        """Lead to another server, as a managed service's address does after a failover. Open connections are cut."""
        self._target = server.own_port
        self._cut(list(self._links))
        self._release()

    @_on_loop
    def refuse(self):
        """Cut every connection, and refuse new ones."""
        if self._listener:
            self._listener.close()
            self._listener = None
        self._cut(list(self._links))

    @_on_loop
    def black_hole(self, *, new_connections=True):
        """Lose all bytes both ways, and tell nobody. With `new_connections=False`, reconnecting helps."""
        self._silence_new = new_connections
        for link in self._links:
            link.silenced = True

    @_on_loop
    def delay(self, seconds):
        """Pause that long before passing on each piece of data, in both directions."""
        self._delay = seconds

    @_on_loop
    async def restore(self):
        """End every fault. Connections that were in a black hole are cut."""
        self._drops, self._delay, self._silence_new = [], 0, False
        self._release()
        self._cut([link for link in self._links if link.silenced])
        if not self._listener:
            self._listener = await asyncio.start_server(self._serve, sock=socket.create_server((HOST, self.port)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _release(self):
        if self._released:
            self._released.set()
        self._released = asyncio.Event()
        self._held_requests = self._held_replies = None

    def _cut(self, links):
        for link in links:
            link.cut()
            self._links.discard(link)
        return len(links)

    async def _serve(self, from_client, to_client):
        # Python 3.11 logs an error if this task ends as cancelled.
        with suppress(OSError, asyncio.CancelledError), ExitStack() as cleanup:
            cleanup.callback(to_client.close)
            from_server, to_server = await asyncio.open_connection(HOST, self._target)
            cleanup.callback(to_server.close)
            if self._listener:
                link = _Link(to_client, to_server, silenced=self._silence_new)
                self._links.add(link)
                cleanup.callback(self._links.discard, link)
                await asyncio.gather(self._pass_requests(link, from_client), self._pass_replies(link, from_server))

    async def _pass_requests(self, link, source):
        parser = hiredis.Reader()
        with suppress(OSError):
            while data := await source.read(1 << 16):
                parser.feed(data)
                requests = [b" ".join(words) for words in iter(parser.gets, False)]
                self.requests += requests
                link.subscriber |= any(b"SUBSCRIBE" in request[:10].upper() for request in requests)
                if (trap := self._held_requests) and trap.catches(requests):
                    trap.set()
                    await self._released.wait()
                if self._delay:
                    await asyncio.sleep(self._delay)
                if not link.silenced and not link.server.is_closing():
                    self._lay_traps(link, requests)
                    link.server.write(data)
        with suppress(OSError):
            link.server.write_eof()  # the server still runs what it was sent

    def _lay_traps(self, link, requests):
        if not link.drop and (trap := next((trap for trap in self._drops if trap.catches(requests)), None)):
            self._drops.remove(trap)
            link.drop = trap
        if (trap := self._held_replies) and trap.matching is not None and trap.catches(requests):
            link.late_reply = trap

    async def _pass_replies(self, link, source):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if data.startswith(b"-NOSCRIPT"):
                    self._drops += [link.drop] if link.drop else []
                    link.drop = link.late_reply = None
                if link.drop:
                    link.silenced = True
                    link.server.write_eof()
                    await source.read()  # the server closes once it has run all that it was sent
                    break
                if (trap := self._held_replies) and (trap.matching is None or trap is link.late_reply):
                    trap.set()
                    await self._released.wait()
                if self._delay:
                    await asyncio.sleep(self._delay)
                if not link.silenced and not link.client.is_closing():
                    link.client.write(data)
        if link.drop:
            link.drop.set()
        if link.drop or not link.silenced:
            link.client.close()
