"""Says, in the log and on the server, that a server has forgotten what it acknowledged.

The evidence is a receipt (see receipts.py) or a lease that a new server lacks.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from latchwork._core.logs import Log
from latchwork._core.runtime import Runtime, drive
from latchwork._core.script import Script
from latchwork._core.times import MICRO, clock, instant
from latchwork._redis.era import continues
from latchwork._redis.pool import Pool
from latchwork._redis.receipts import MARGIN, Missing, Receipts
from latchwork._redis.target import Address
from latchwork._redis.topology.layout import Layout, Server
from latchwork._redis.topology.moves import Moves
from latchwork.errors import LatchworkError

if TYPE_CHECKING:
    from latchwork._redis.session import Session

log = Log("latchwork")

_RECORD = Script(__file__, "record_loss", upkeep=True)
_READ = Script(__file__, "losses", durable=False, upkeep=True)

_FOLLOWED_FOR = 60


class ForgottenLease(NamedTuple):
    """With `clock()` times."""

    key: bytes
    granted_at: float
    confirmed_at: float


class _Logged(NamedTuple):
    layout: Layout
    address: Address
    since: float
    until: float

    def covers(self, change: Missing) -> bool:
        owner = self.layout.owner_of(change.key)
        is_within = change.sent_at <= self.until and change.answered_at >= self.since
        return is_within and bool(owner and owner.address == self.address)


@dataclass
class LossLog:
    """What the sessions of one client and of its workers share, so that they log each loss once between them."""

    began: float = field(default_factory=clock)
    eras: list[bytes] = field(default_factory=list)
    latest: deque[_Logged] = field(default_factory=lambda: deque(maxlen=8))

    def has(self, era: bytes) -> bool:
        return any(continues(era, other) or continues(other, era) for other in self.eras)

    def has_under_earlier_server(self, change: Missing) -> bool:
        """Evidence may come only after its loss has been logged. The next server is not to blame for that."""
        return not self.has(change.server.era) and any(logged.covers(change) for logged in self.latest.copy())


@dataclass
class _Loss:
    address: Address
    since: float
    until: float
    """Both in the server's time."""
    evidence: list[Missing] = field(default_factory=list)


class Losses:
    def __init__(self, session: "Session", pool: Pool, logged: LossLog) -> None:
        self.receipts = Receipts(pool, logged.began)
        self._session = session
        self._logged = logged
        self._keys = (b"%b:{shared}:losses" % session.prefix,)
        self._layout: Layout | None = None
        self._reached: dict[Address, Server] = {}
        """Each server as it was when it last answered a survey."""
        self._suspected: dict[bytes, _Loss] = {}
        """By era. A primary that restarts empty while it is being replaced has lost nothing that counts."""
        self._mutex = threading.RLock()

    def check(self, layout: Layout, new_servers: list[Server], moves: Moves) -> None:
        """Look for the receipts on a new server, before this client's own calls can write over them."""
        if new_servers and self._layout:
            self.receipts.doubt(self._layout, layout, new_servers, self._reached)
        for change in self.receipts.find_missing(layout, moves):
            self._suspect(change)
        self._reached.update((server.address, server) for server in layout.servers if server.info)
        self._layout = layout
        self._conclude()

    def report(self, leases: Iterable[ForgottenLease]) -> None:
        for key, granted_at, confirmed_at in leases:
            owner = self._layout and self._layout.owner_of(key)
            if server := self._reached.get(owner.address) if owner else None:
                since, confirmed = granted_at + server.time_offset - MARGIN, confirmed_at + server.time_offset
                self._suspect(Missing(server, key, since, confirmed, confirmed))
        self._conclude()

    def close(self) -> None:
        if self._suspected:
            self._session.look()

    async def recorded(self, runtime: Runtime) -> dict[str, tuple[datetime, datetime]]:
        """The spans that clients have found lost within the last day, by the address of the server."""
        found: list[Any] = await runtime.call(_READ, self._keys, (), 0)
        return {address.decode(): (instant(since), instant(until)) for address, since, until in found}

    def _suspect(self, change: Missing) -> None:
        if self._logged.has_under_earlier_server(change):
            change.forget()
            return
        # Others' changes were lost too, up to the restart, or at the latest until now.
        server, now = change.server, clock() + change.server.time_offset
        started = int(server.info.get("server_time_usec", 0)) / MICRO - int(server.info.get("uptime_in_seconds", 0)) + 1
        until = min(now, started) if started > change.answered_at else now
        with self._mutex:
            if not self._suspected:
                self._session.threads.submit(self._follow_up)
            loss = self._suspected.setdefault(server.era, _Loss(server.address, change.since, until))
            loss.since, loss.until = min(loss.since, change.since), max(loss.until, until)
            loss.evidence.append(change)

    def _follow_up(self) -> None:
        """See the matter through, though the application makes no further call."""
        give_up_at = clock() + _FOLLOWED_FOR
        while self._suspected and clock() < give_up_at and not self._session.closed:
            time.sleep(0.25)
            self._session.look()

    def _conclude(self) -> None:
        """Report the losses of the servers that have proved to be primaries, and drop those of the deposed."""
        with self._mutex:
            if not (layout := self._layout):
                return
            servers = {server.address: server for server in layout.servers}
            for era, loss in list(self._suspected.items()):
                server = servers.get(loss.address)
                is_same = server and continues(server.era, era)
                if server and is_same and server.is_confirming:
                    self._announce(layout, era, self._suspected.pop(era))
                elif not server or (server.era and not is_same):
                    del self._suspected[era]

    def _announce(self, layout: Layout, era: bytes, loss: _Loss) -> None:
        for change in loss.evidence:
            change.forget()
        span = int(loss.since * MICRO), int(loss.until * MICRO)
        if not self._logged.has(era):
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

    def _store(self, address: Address, since: int, until: int) -> None:
        args = str(address).encode(), b"%d" % since, b"%d" % until
        with suppress(LatchworkError):  # it is in the log, and other clients store what they find
            drive(self._session.blocking.call(_RECORD, self._keys, args))
