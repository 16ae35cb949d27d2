"""Looks on a new server for the receipts of this client's requests, to tell whether it has forgotten any.

That costs a healthy server nothing, as scripts leave receipts anyway, to recognise repeats. A server loses its latest
changes first, so if it has each caller's last receipt, it has all that this client did.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from latchwork._core.script import REPEAT_LIFE
from latchwork._core.times import MICRO, clock
from latchwork._redis.faults import Transient
from latchwork._redis.pool import Pool
from latchwork._redis.target import Address
from latchwork._redis.topology.inspector import TIMEOUT
from latchwork._redis.topology.layout import Layout, Server
from latchwork._redis.topology.moves import Moves

MARGIN = 1
"""Seconds by which this client may misjudge when the server did something."""

_MOST_RECEIPTS = 10_000
_RECEIPT = struct.Struct(">QQ")  # when it expires, and the number of its request


class Receipt(NamedTuple):
    key: bytes
    caller: bytes
    number: int
    era: bytes
    """Of the last server that is known to have had it."""


class Missing(NamedTuple):
    """A change that was acknowledged, and that a server lacks. Times are the server's."""

    server: Server
    since: float
    """From when earlier changes may be missing too."""
    answered_at: float
    receipt: Receipt | None = None
    """A lease has none."""


class _Acknowledged(NamedTuple):
    """A caller's last request, with `clock()` times."""

    number: int
    sent_at: float
    answered_at: float


class _Origin(NamedTuple):
    """What was known of a key when a new server was found."""

    server: Server
    """The one that had acknowledged its changes."""
    left: Server | None
    """The new server, if the key has meanwhile left that one's shard."""


class Receipts:
    def __init__(self, pool: Pool, began: float) -> None:
        """`began` is when the client was made."""
        self._pool = pool
        self._began = began
        self._last: dict[tuple[bytes, bytes], tuple[int, float, float]] = {}
        """By key and caller. Each is an `_Acknowledged`, which would be slower to make."""
        self._unchecked: dict[bytes, _Origin] = {}

    def note(self, key: bytes, caller: bytes, number: int, sent_at: float) -> None:
        """The server has acknowledged a request, and keeps its receipt in the hash `key`."""
        last = self._last
        last[key, caller] = number, sent_at, clock()
        if len(last) > _MOST_RECEIPTS:
            by_age = sorted(last.copy().items(), key=lambda item: item[1][2])
            self._last = dict(by_age[_MOST_RECEIPTS // 2 :])

    def doubt(self, earlier: Layout, layout: Layout, new: list[Server], reached: Mapping[Address, Server]) -> None:
        """Have all receipts looked for, as there are new servers. `reached` has each earlier one's last answer."""
        successors = layout.successors(earlier)
        for key in {key for key, _ in self._last.copy()} - self._unchecked.keys():
            owner = earlier.owner_of(key) or new[0]
            successor = successors.get(owner.address)
            has_left = successor in new and successor is not layout.owner_of(key)
            self._unchecked[key] = _Origin(reached.get(owner.address, new[0]), successor if has_left else None)

    def find_missing(self, layout: Layout, moves: Moves) -> Iterator[Missing]:
        """Of those in doubt. One whose server does not answer is left for the next survey."""
        if not self._unchecked:
            return
        callers: dict[bytes, dict[bytes, _Acknowledged]] = defaultdict(dict)
        for (key, caller), last in self._last.copy().items():
            callers[key][caller] = _Acknowledged(*last)
        self._unchecked = {key: origin for key, origin in self._unchecked.items() if key in callers}
        for server in layout.servers:
            keys = [key for key in self._unchecked if layout.owner_of(key) is server]
            try:
                if layout.slots:  # a receipt is not lost if it has moved to another server
                    keys = list(set(keys) - moves.check(layout, server, keys))
                questions = [
                    [b"HMGET", key, b"format", b"sweep", *(b"r" + one for one in callers[key])] for key in keys
                ]
                replies = self._pool.ask(server.address, questions, TIMEOUT, server.era) if keys else []
            except Transient:
                continue
            for key, reply in zip(keys, replies, strict=True):
                if not isinstance(reply, Exception):  # or its slot is moving
                    yield from self._compare(server, key, callers[key], reply)

    def forget(self, receipts: Iterable[Receipt]) -> None:
        """Their loss has been logged, so the next server must not be blamed for it too."""
        for key, caller, number, _ in receipts:
            if (last := self._last.get((key, caller))) and _Acknowledged(*last).number == number:
                self._last.pop((key, caller), None)

    def _compare(
        self, server: Server, key: bytes, callers: dict[bytes, _Acknowledged], reply: list[bytes | None]
    ) -> Iterator[Missing]:
        origin, left = self._unchecked.pop(key)
        offset = origin.time_offset
        stored_format, sweep, *stored = reply
        sweep_due = int.from_bytes((sweep or b"")[:8]) / MICRO  # release 0.1.0 writes 0 during a long sweep
        # No receipt has been swept since then.
        swept_at = (sweep_due or clock() + server.time_offset) if stored_format else -math.inf
        for (caller, last), packed in zip(callers.items(), stored, strict=True):
            sent_at, since = last.sent_at + offset, self._began + offset - MARGIN
            if packed:
                expires, number = _RECEIPT.unpack_from(packed)
                is_lost, since = number < last.number, expires / MICRO - REPEAT_LIFE
            else:
                is_lost = swept_at < sent_at + REPEAT_LIFE - 2 * MARGIN
                if swept_at < sent_at:  # it remembers that sweep
                    since = max(since, swept_at - MARGIN)
            if is_lost:
                receipt = Receipt(key, caller, last.number, origin.era)
                yield Missing(left or server, min(since, sent_at), last.answered_at + offset, receipt)
