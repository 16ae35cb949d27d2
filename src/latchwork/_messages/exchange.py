"""The request with which a worker, or `receive`, settles runs and claims messages; see exchange.lua."""

import math

import msgspec

from latchwork._messages.claims import Ended, Settled
from latchwork._messages.record import Record

SUSPECT_AFTER = 2
WHOLE_ROOM = 256


class Rules(msgspec.Struct, omit_defaults=True, frozen=True):
    """What a handler asks of everybody who uses its queue; see rules.lua. Times are in microseconds."""

    per_key: int | None = None
    ordered: bool = False
    key_interval: float | None = None
    key_slack: float | None = None
    retain: int | None = None


class Terms(msgspec.Struct, omit_defaults=True):
    """How a caller claims."""

    lease: float
    crash_limit: int
    alone_from: int
    """From how many crashes on a message runs beside no other suspect."""
    reprieve: float
    """Seconds from when a claim is seen to have lapsed until it is taken back."""
    hears_notices: bool = False
    interval: float | None = None
    """Microseconds between starts, under a rate."""
    slack: float | None = None
    is_renewed: bool = False
    """False for `receive`, whose claims need no reprieve."""

    def for_the_sandbox(self) -> "Terms":
        return msgspec.structs.replace(self, reprieve=0, hears_notices=False)

    def share_of(self, record: Record) -> int:
        """How much of its process's room for suspects a message takes."""
        if record.crashes < SUSPECT_AFTER:
            return 0
        share = min(WHOLE_ROOM, 1 << 2 * (record.crashes - SUSPECT_AFTER))
        return WHOLE_ROOM if record.crashes >= self.alone_from else share


class Exchange(msgspec.Struct, omit_defaults=True):
    terms: Terms
    ended: Ended
    limit: int
    suspect_room: int
    worker: str = ""
    rules: Rules | None = None
    since: int | None = None
    """A worker's first token, or 0 in its first request."""


class Exchanged(Settled):
    suspect_in: float = math.inf
    ready_in: float = 0
    """Seconds until a message can be claimed or a claim needs a look. Infinite if neither will."""
    crowd: int = 0
    """How many idle workers the script saw, if they are so many that they take turns. Otherwise 0."""
    schedules_in: float | None = None
    """Seconds until a schedule needs a look, if the queue has ever had one."""


def crash_limit(retries: int) -> int:
    """Crashes have a budget of their own, never so small that a poison's neighbours would die with it."""
    return min(max(retries, SUSPECT_AFTER) + 1, 250)
