"""`Network`, which carries every link between the servers of one deployment and can cut any of them.

Each server is known to the others by the port of a relay, and dials from a loopback address of its own (Linux has all
of 127.0.0.0/8). So a relay knows both ends of a connection without reading it, and carries TLS too.
"""

import asyncio
import itertools
import socket

from tests.support.blocking import BackgroundLoop

HOST = "127.0.0.1"
CLIENTS = "clients"  # stands, in `cut` and `heal`, for all that is not a server, and for a server's MIGRATE


class _End(asyncio.Protocol):
    """One of the two sockets of a relayed connection."""

    def __init__(self, link):
        self.link, self.transport, self.full = link, None, False

    def connection_made(self, transport):
        self.transport = transport
        self.link.adjust()

    def data_received(self, data):
        if not (onward := self.link.opposite(self).transport).is_closing():
            onward.write(data)

    def connection_lost(self, error):
        self.link.adjust()

    def pause_writing(self):
        self.full = True
        self.link.adjust()

    def resume_writing(self):
        self.full = False
        self.link.adjust()


class _Link:
    """A connection to `server`. While it is cut nothing is read, so data waits as it does for TCP to send it again."""

    def __init__(self, network, server, port):
        self.network, self.server, self.port = network, server, port
        self.near, self.far = _End(self), _End(self)
        self.pair = self._dialling = None

    def opposite(self, end):
        return self.far if end is self.near else self.near

    def adjust(self):
        """Bring both sockets in line with the cuts, and with each other."""
        if not self.pair:
            self._accept()
        cut = self.network.cuts.get(self.pair)
        ends = [end for end in (self.near, self.far) if end.transport]
        if cut == "reset" or not (cut or self._dialling):  # the second: it was made during a cut, and never got through
            for end in ends:
                end.transport.abort()
        if not cut and any(end.transport.is_closing() for end in ends):
            for end in ends:
                end.transport.close()
        if all(end.transport.is_closing() for end in ends):
            self.network.links.discard(self)
        for end in ends:
            if cut or not self.far.transport or self.opposite(end).full:
                end.transport.pause_reading()
            else:
                end.transport.resume_reading()

    def _accept(self):
        source, _ = self.near.transport.get_extra_info("peername") or (HOST, 0)
        self.pair = frozenset((self.network.callers.get(source, CLIENTS), self.server))
        self.network.links.add(self)
        if self.pair not in self.network.cuts:
            self._dialling = asyncio.create_task(self._dial())

    async def _dial(self):
        try:
            await asyncio.get_running_loop().create_connection(lambda: self.far, HOST, self.port)
        except OSError:
            self.near.transport.abort()


class Network:
    """Relays on their own thread, until the `with` block ends. A group is a server, `CLIENTS`, or a list of them."""

    def __init__(self):
        self.callers, self.cuts, self.links = {}, {}, set()
        self._listeners = {}
        self.background = BackgroundLoop()

    def cut(self, group, others, *, reset=False):
        """Cut each link between the two groups: silently, or by resetting its connections, old and new."""
        self.background.call(self._change, dict.fromkeys(_pairs(group, others), "reset" if reset else "silent"))

    def heal(self, group=None, others=None):
        """End the cuts between two groups, or all. What was sent into a silent cut arrives late, as TCP has it."""
        self.background.call(self._change, dict.fromkeys(self.cuts if group is None else _pairs(group, others)))

    def join(self, server):
        """Return the address that a new server must dial from."""
        source = f"127.0.1.{len(self.callers) + 1}"
        self.callers[source] = server
        return source

    def open(self, server, routes):
        """Relay each port in `routes` to the server's own port that it maps to."""
        self.background.call(self._open, server, routes)

    def close(self, server):
        """Refuse connections to a server, as its machine does once it has ended."""
        self.background.call(self._close, server)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.background.call(lambda: self._change({link.pair: "reset" for link in self.links}))
        self.background.__exit__()

    def _change(self, cuts):
        self.cuts = {pair: how for pair, how in {**self.cuts, **cuts}.items() if how}
        for link in list(self.links):
            link.adjust()

    async def _open(self, server, routes):
        for known, own in routes.items():
            listener = await asyncio.get_running_loop().create_server(
                lambda own=own: _Link(self, server, own).near, sock=socket.create_server((HOST, known))
            )
            self._listeners.setdefault(server, []).append(listener)

    def _close(self, server):
        for listener in self._listeners.pop(server, []):
            listener.close()


def _pairs(*groups):
    members = (group if isinstance(group, list | tuple | set) else [group] for group in groups)
    return [frozenset(pair) for pair in itertools.product(*members)]
