"""A lock's options, checked."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from latchwork._core.checks import count, is_async
from latchwork._core.runtime import GATE_WAIT
from latchwork._core.times import Duration, seconds
from latchwork._locks import store

OnLost: TypeAlias = Callable[[Any], object]

_SHORTEST = 0.05
_LEAST_PATIENCE = 2


def patience(wait: float | None) -> float | None:
    """Seconds for which a first request is repeated through an outage. None leaves that to the topology."""
    return max(wait, _LEAST_PATIENCE) if wait else None


class Options:
    """Never changed once made, so locks can share one. Durations are in seconds."""

    __slots__ = (
        "first_ttl",
        "id_suffix",
        "limit",
        "max_hold",
        "on_lost",
        "period",
        "reentrant",
        "shared",
        "suits_gate",
        "terms",
        "ttl",
        "wait",
    )

    def __init__(
        self,
        ttl: Duration,
        wait: Duration | None,
        max_hold: Duration | None,
        limit: int,
        shared: bool,
        reentrant: bool,
        on_lost: OnLost | None = None,
    ) -> None:
        self.limit = count(limit, "limit", least=1)
        self.ttl = seconds(ttl, "ttl", least=_SHORTEST)
        self.wait = None if wait is None else seconds(wait, "wait")
        self.max_hold = math.inf if max_hold is None else seconds(max_hold, "max_hold", least=_SHORTEST)
        self.shared = bool(shared)
        self.reentrant = bool(reentrant)
        if on_lost is not None and is_async(on_lost, "on_lost"):
            raise TypeError("on_lost runs on a thread, so it must be a plain function; or await lease.wait_lost()")
        self.on_lost = on_lost

        self.first_ttl = min(self.ttl, self.max_hold)
        """How long a lease lasts before its first renewal."""
        self.period = min(self.ttl / 3, 10)
        """Between renewals. At most 10 s, as a renewal is also how a holder hears that it was revoked."""
        self.suits_gate = max_hold is None and self.ttl > 3 * GATE_WAIT
        """Time at a gate counts against the lease, so renewal must be able to make up for it."""
        self.id_suffix = store.ENDLESS if self.wait is None else b""
        self.terms = store.terms(self.first_ttl, self.limit, self.shared)
