"""Finds out that a server has forgotten what it acknowledged, and says so in the log and on the server.

The evidence costs a healthy server nothing: it is the receipts that scripts leave anyway, to recognise repeats.
A server loses its latest changes first, so if it has each caller's last receipt, it has all that this client did.
"""

import math
import struct
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from latchwork._core.logs import Log
from latchwork._core.runtime import Runtime, drive
from latchwork._core.script import REPEAT_LIFE, Script
from latchwork._core.times import MICRO, clock, instant
from latchwork._redis.era import continues
from latchwork._redis.faults import Transient
from latchwork._redis.pool import Pool
from latchwork._redis.target import Address
from latchwork._redis.topology.inspector import TIMEOUT
from latchwork._redis.topology.layout import Layout, Server
from latchwork._redis.topology.moves import Moves
from latchwork.errors import LatchworkError

if TYPE_CHECKING:
    from latchwork._redis.session import Session

log = Log("latchwork")

_RECORD = Script(__file__, "record_loss", upkeep=True)
_READ = Script(__file__, "losses", durable=False, upkeep=True)

_MOST_RECEIPTS = 10_000
_RECEIPT = struct.Struct(">QQ")  # when it expires, and the number of its request
# Seconds by which this client may misjudge when the server did something.
_MARGIN = 1
_FOLLOWED_FOR = 60


class _Acknowledged(NamedTuple):
    """The server ran the request at some moment between the two `clock()` times, which a freeze can set far apart."""

    number: int
    sent_at: float
    at: float


class _Logged(NamedTuple):
    layout: Layout
    address: Address
    since: float
    until: float

    def covers(self, key: bytes, sent_at: float, answered_at: float) -> bool:
        owner = self.layout.owner_of(key)
        return bool(owner and owner.address == self.address) and sent_at <= self.until and answered_at >= self.since


@dataclass
class LossLog:
    """What the sessions of one client and of its workers share, so that they log each loss once between them."""

    began: float = field(default_factory=clock)
    eras: list[bytes] = field(default_factory=list)
    latest: deque[_Logged] = field(default_factory=lambda: deque(maxlen=8))


@dataclass
class _Loss:
    address: Address
    since: float
    until: float
    """Both in the server's time."""
    receipts: dict[tuple[bytes, bytes], _Acknowledged]
    """The evidence, by key and caller."""


class Losses:
    def __init__(self, session: "Session", pool: Pool, logged: LossLog) -> None:
        self._session = session
        self._pool = pool
        self._logged = logged
        self._keys = (b"%b:{shared}:losses" % session.prefix,)
        self._receipts: dict[tuple[bytes, bytes], tuple[int, float, float]] = {}
        self._unchecked: set[bytes] = set()
        self._layout: Layout | None = None
        self._clocks: dict[Address, float] = {}
        """What to add to `clock()` to get each server's time."""
        self._newest: Server | None = None
        self._suspected: dict[bytes, _Loss] = {}
        """By era. A primary that restarts empty while it is being replaced has lost nothing that counts."""
        self._mutex = threading.RLock()

    def note(self, key: bytes, caller: bytes, number: int, sent_at: float) -> None:
        """The server has acknowledged a request, and keeps its receipt in the hash `key`."""
        receipts = self._receipts
        receipts[key, caller] = number, sent_at, clock()
        if len(receipts) > _MOST_RECEIPTS:
            latest = sorted(receipts.copy().items(), key=lambda item: item[1][2])
            self._receipts = dict(latest[_MOST_RECEIPTS // 2 :])

    def report(self, since: float, until: float) -> None:
        """The newest server lacks changes that were made between these `clock()` times."""
        if (server := self._newest) and self._layout:
            offset = self._clocks[server.address]
            self._suspect(server, _Loss(server.address, since + offset - _MARGIN, until + offset, {}))
            self._conclude(self._layout)

    def check(self, layout: Layout, new_servers: list[Server], moves: Moves) -> None:
        """Look for the receipts on a new server, before this client's own calls can write over them."""
        if new_servers:
            self._unchecked = {key for key, _ in self._receipts.copy()}
        if self._unchecked:
            self._check_receipts(layout, moves)
        for server in layout.servers:
            if server.info:
                self._clocks[server.address] = server.time_offset
        self._layout, self._newest = layout, new_servers[-1] if new_servers else self._newest
        self._conclude(layout)

    def close(self) -> None:
        if self._suspected:
            self._session.look()

    async def recorded(self, runtime: Runtime) -> dict[str, tuple[datetime, datetime]]:
        """The spans that clients have found lost within the last day, by the address of the server."""
        found: list[Any] = await runtime.call(_READ, self._keys, (), 0)
        return {address.decode(): (instant(since), instant(until)) for address, since, until in found}

    def _check_receipts(self, layout: Layout, moves: Moves) -> None:
        receipts: dict[bytes, dict[bytes, _Acknowledged]] = defaultdict(dict)
        for (key, caller), receipt in self._receipts.copy().items():
            receipts[key][caller] = _Acknowledged(*receipt)
        self._unchecked &= receipts.keys()
        for server in layout.servers:
            keys = [key for key in self._unchecked if layout.owner_of(key) is server]
            try:
                if layout.slots:  # a receipt is not lost if it has moved to another server
                    keys = list(set(keys) - moves.check(layout, server, keys))
                questions = [
                    [b"HMGET", key, b"format", b"sweep", *(b"r" + one for one in receipts[key])] for key in keys
                ]
                replies = self._pool.ask(server.address, questions, TIMEOUT, server.era) if keys else []
            except Transient:
                continue
            for key, reply in zip(keys, replies, strict=True):
                if not isinstance(reply, Exception):  # or its slot is moving, and the next survey tries again
                    self._unchecked.discard(key)
                    self._compare(server, key, receipts[key], reply)

    def _compare(
        self, server: Server, key: bytes, receipts: dict[bytes, _Acknowledged], reply: list[bytes | None]
    ) -> None:
        """Suspect a loss for each receipt that should be in the server's reply, and is not."""
        now = clock() + server.time_offset
        earlier = self._layout and self._layout.owner_of(key)
        offset = self._clocks.get((earlier or server).address, server.time_offset)
        stored_format, sweep, *stored = reply
        # No receipt has been swept since then. The field holds when the next sweep is due, or 0 during a long one.
        swept_at = (int.from_bytes((sweep or b"")[:8]) / MICRO or now) if stored_format else -math.inf
        for (caller, last), packed in zip(receipts.items(), stored, strict=True):
            made_at, since = last.at + offset, self._logged.began + offset - _MARGIN
            sent_at = last.sent_at + offset
            if packed:
                expires, number = _RECEIPT.unpack_from(packed)
                is_lost, since = number < last.number, expires / MICRO - REPEAT_LIFE
            else:
                is_lost = min(swept_at, now) < sent_at + REPEAT_LIFE - 2 * _MARGIN
                if swept_at < sent_at:  # it remembers that sweep
                    since = max(since, swept_at - _MARGIN)
            # A reply may be read only after its loss has been logged. The next server is not to blame for that.
            if is_lost and any(one.covers(key, sent_at, made_at) for one in self._logged.latest.copy()):
                self._forget((key, caller), last)
            elif is_lost:
                self._suspect(server, _Loss(server.address, min(since, sent_at), made_at, {(key, caller): last}))

    def _suspect(self, server: Server, loss: _Loss) -> None:
        # Others' changes were lost too, up to the restart, or at the latest until now.
        now = clock() + server.time_offset
        started = int(server.info.get("server_time_usec", 0)) / MICRO - int(server.info.get("uptime_in_seconds", 0)) + 1
        loss.until = min(now, started) if started > loss.until else now
        with self._mutex:
            if not self._suspected:
                self._session.threads.submit(self._follow_up)
            known = self._suspected.setdefault(server.era, loss)
            known.since, known.until = min(known.since, loss.since), max(known.until, loss.until)
            known.receipts.update(loss.receipts)

    def _follow_up(self) -> None:
        """See the matter through, though the application makes no further call."""
        give_up_at = clock() + _FOLLOWED_FOR
        while self._suspected and clock() < give_up_at and not self._session.closed:
            time.sleep(0.25)
            self._session.look()

    def _conclude(self, layout: Layout) -> None:
        """Report the losses of the servers that have proved to be primaries, and drop those of the deposed."""
        with self._mutex:
            servers = {server.address: server for server in layout.servers}
            for era, loss in list(self._suspected.items()):
                server = servers.get(loss.address)
                is_same = server and continues(server.era, era)
                if server and is_same and server.is_confirming:
                    self._announce(layout, era, self._suspected.pop(era))
                elif not server or (server.era and not is_same):
                    del self._suspected[era]

    def _announce(self, layout: Layout, era: bytes, loss: _Loss) -> None:
        for name, receipt in loss.receipts.items():
            self._forget(name, receipt)
        span = int(loss.since * MICRO), int(loss.until * MICRO)
        if not any(continues(era, other) or continues(other, era) for other in self._logged.eras):
            self._logged.eras.append(era)
            self._logged.latest.append(_Logged(layout, loss.address, loss.since, loss.until))
            since, until = map(instant, span)
            log.error(
                "%s has lost changes that were acknowledged between %s and %s: it was restarted or promoted without "
                "them. Messages sent then may be gone, and work done then may run again",
                *(loss.address, since.isoformat(" ", "milliseconds"), until.isoformat(" ", "milliseconds")),
                extra={"lost_since": since, "lost_until": until},
            )
        self._session.threads.submit(partial(self._store, loss.address, *span))

    def _forget(self, name: tuple[bytes, bytes], receipt: _Acknowledged) -> None:
        """Its loss has been logged. The next server would be blamed for it too."""
        if self._receipts.get(name) == receipt:
            self._receipts.pop(name, None)

    def _store(self, address: Address, since: int, until: int) -> None:
        args = str(address).encode(), b"%d" % since, b"%d" % until
        with suppress(LatchworkError):  # it is in the log, and other clients store what they find
            drive(self._session.blocking.call(_RECORD, self._keys, args))
