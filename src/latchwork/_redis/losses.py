"""Says, in the log and on the server, that a server has forgotten what it acknowledged.

The evidence is a receipt (see receipts.py) or a lease that a new server lacks.
"""

import threading
import time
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
from latchwork._redis.receipts import MARGIN, Missing, Receipt, Receipts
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
    era: bytes
    """Of the server that lacked it."""


@dataclass
class LossLog:
    """What the sessions of one client and of its workers share, so that they log each loss once between them."""

    began: float = field(default_factory=clock)
    eras: list[bytes] = field(default_factory=list)
    """Of the servers that lacked something."""
    spans: dict[bytes, tuple[float, float]] = field(default_factory=dict)
    """Of what was lost, by the era of the server that had acknowledged it."""

    def has(self, era: bytes) -> bool:
        return any(continues(era, other) or continues(other, era) for other in self.eras)

    def has_under_earlier_server(self, change: Missing, receipt: Receipt) -> bool:
        """An idle session may never have met the server that lost its change. The next one is not to blame."""
        span = self.spans.get(receipt.era)
        return bool(span and span[0] <= change.answered_at <= span[1]) and not self.has(change.server.era)


@dataclass
class _Loss:
    address: Address
    since: float
    until: float
    """Both in the server's time."""
    receipts: set[Receipt] = field(default_factory=set)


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
        missing: list[Missing] = []
        try:
            missing.extend(self.receipts.find_missing(layout, moves))
        finally:  # what has been found is not looked for again
            self._adopt(layout, missing)

    def report(self, leases: Iterable[ForgottenLease]) -> None:
        for key, granted_at, confirmed_at, era in leases:
            owner = self._layout and self._layout.owner_of(key)
            server = self._reached.get(owner.address) if owner else None
            # The reply may have been read only after its server's loss was logged, and the next server was found.
            if server and (continues(server.era, era) or not self._logged.has(era)):
                offset = server.time_offset
                self._suspect(Missing(server, granted_at + offset - MARGIN, confirmed_at + offset))
        self._conclude()

    def close(self) -> None:
        if self._suspected:
            self._session.look()

    async def recorded(self, runtime: Runtime) -> dict[str, tuple[datetime, datetime]]:
        """The spans that clients have found lost within the last day, by the address of the server."""
        found: list[Any] = await runtime.call(_READ, self._keys, (), 0)
        return {address.decode(): (instant(since), instant(until)) for address, since, until in found}

    def _adopt(self, layout: Layout, missing: list[Missing]) -> None:
        reached = self._reached | {server.address: server for server in layout.servers if server.info}
        with self._mutex:  # by the old layout, a `report` in between would take the new server for a deposed one
            self._layout = layout
            self._reached = {one.address: reached[one.address] for one in layout.servers if one.address in reached}
            for change in missing:
                self._suspect(change)
            self._conclude()

    def _suspect(self, change: Missing) -> None:
        if change.receipt and self._logged.has_under_earlier_server(change, change.receipt):
            self.receipts.forget([change.receipt])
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
            if change.receipt:
                loss.receipts.add(change.receipt)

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
                    self._announce(era, self._suspected.pop(era))
                elif not server or (server.era and not is_same):
                    del self._suspected[era]

    def _announce(self, era: bytes, loss: _Loss) -> None:
        self.receipts.forget(loss.receipts)
        for receipt in loss.receipts:
            if not continues(era, receipt.era):  # a server that is slow to start is searched more than once
                self._logged.spans.setdefault(receipt.era, (loss.since, loss.until))
        span = int(loss.since * MICRO), int(loss.until * MICRO)
        if not self._logged.has(era):
            self._logged.eras.append(era)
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
