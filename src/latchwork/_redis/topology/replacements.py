"""Notices when a primary has been restarted or replaced, and holds new leases back while the old ones are put back."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from latchwork._core.threads import Threads
from latchwork._core.times import clock
from latchwork._redis.era import continues, replaced
from latchwork._redis.faults import Transient, diagnose
from latchwork._redis.history import History
from latchwork._redis.pool import Pool
from latchwork._redis.target import Address
from latchwork._redis.topology.inspector import TIMEOUT
from latchwork._redis.topology.layout import Layout, Server
from latchwork.errors import ConfigError

PAUSE = 2
"""Seconds that holders get to put their leases back."""

# It declares that it may write, so a server refuses it for whatever reason it would refuse a lease.
_WOULD_WRITE = "#!lua flags=allow-oom\nreturn 1"


class Replacement(NamedTuple):
    server: Server
    pause_ends: float

    def has_kept(self, history: History | None, deadline: float) -> bool:
        """Whether it is sure to have inherited a lease from that history, and not to have taken it for lapsed."""
        if not (history and history.is_inherited_by(self.server.info)):
            return False
        clock_jump = self.server.time_offset - history.time_offset
        return clock() + clock_jump < deadline


class Replacements:
    def __init__(self, pool: Pool, threads: Threads, prefix: bytes) -> None:
        self.latest: dict[Address, Replacement] = {}
        """Entered before any call can reach the new server."""
        self._pool = pool
        self._threads = threads
        self._prefix = prefix.decode()
        self._layout: Layout | None = None
        self._eras: dict[Address, bytes] | None = None
        self._unseen: set[Address] = set()
        """The primaries of the first layout that have not been reached yet."""
        self._refusals: dict[Address, str] = {}
        self._unannounced: list[Replacement] = []
        self._listeners: list[Callable[[Replacement], None]] = []

    def listen(self, listener: Callable[[Replacement], None]) -> None:
        """Call `listener` in the background for each replacement from now on, and each whose pause is still on.

        It is called again, with a later pause, for as long as the new server refuses writes.
        """
        self._listeners.append(listener)
        for replacement in list(self.latest.values()):
            if replacement.pause_ends > clock():
                self._threads.submit(partial(listener, replacement))

    def pause(self, address: Address) -> float:
        """Seconds for which nothing may be granted on this server. Raises while it may not be changed at all."""
        if refusal := self._refusals.get(address):
            raise Transient(refusal)
        replacement = self.latest.get(address)
        return replacement.pause_ends - clock() if replacement else -math.inf

    def refuse_late_reply(self, sent_by: Layout, key: bytes) -> None:
        """Have a request repeated if its reply has just been read, and another server is known to have its key by now.

        That one may lack the change, and was searched for receipts too early for it to show.
        """
        if (layout := self._layout) and layout is not sent_by:
            then, now = sent_by.owner_of(key), layout.owner_of(key)
            if then and now and (era := (self._eras or {}).get(now.address)) and not continues(era, then.era):
                raise Transient(f"the server at {then.address} was replaced before its reply was read")

    def observe(self, layout: Layout) -> list[Server]:
        """Compare a layout that is not yet in use with the last. Returns the servers that are new or still starting."""
        before = self._eras or {}
        if self._eras is None:
            self._unseen = {server.address for server in layout.servers}
        # One that is out of reach keeps its era until it shows another.
        self._eras = {server.address: server.era or before.get(server.address, b"") for server in layout.servers}
        self._layout = layout
        self._refusals = {address: one for address, one in self._refusals.items() if address in self._eras}
        self.latest = {address: one for address, one in self.latest.items() if address in self._eras}
        seen = [server for server in layout.servers if server.era]
        new = [server for server in seen if server.address in self._refusals or self._is_new(server, before)]
        self._unseen -= {server.address for server in seen}
        for server in new:  # so that the next survey takes them up, should this one be interrupted
            self._refusals.setdefault(server.address, str(replaced(server.address)))
        for server in new:
            # The pause counts from when holders can use it, and so not while the server loads or waits for its peers.
            if refusal := self.refusal(layout, server):
                self._refusals[server.address] = refusal
            self.latest[server.address] = replacement = Replacement(server, clock() + PAUSE)
            self._unannounced.append(replacement)
            if not refusal:
                self._refusals.pop(server.address, None)
        return new

    def announce(self) -> None:
        """Tell the listeners, now that their calls will go by the new layout."""
        while self._unannounced:
            replacement = self._unannounced.pop()
            for listener in self._listeners:
                self._threads.submit(partial(listener, replacement))

    def refusal(self, layout: Layout, server: Server) -> str:
        """Why the server would not now take a write to one of its slots in that era. Empty if it would."""
        key = self._key_on(layout, server)
        probe = ["EVAL", _WOULD_WRITE, "1", key] if key else ["PING"]
        try:
            (reply,) = self._pool.ask(server.address, [probe], TIMEOUT, server.era)
        except Transient as fault:
            return str(fault)
        # What is wrong with the settings is for a real call to report.
        is_refused = isinstance(reply, Exception) and not isinstance(diagnose(reply, server.address), ConfigError)
        return str(diagnose(reply, server.address)) if is_refused else ""

    def _is_new(self, server: Server, before: Mapping[Address, bytes]) -> bool:
        return server.address not in self._unseen and not any(continues(server.era, era) for era in before.values())

    def _key_on(self, layout: Layout, server: Server) -> str | None:
        if layout.slots and not any(owner is server for owner in layout.slots):
            return None
        keys = (f"{self._prefix}:{{{number}}}" for number in itertools.count())
        return next(key for key in keys if layout.owner_of(key.encode()) is server)
