"""Tells whether a new primary has inherited all that this client was told had been stored, by replication offsets."""

import math
from collections.abc import Iterable, Mapping

from latchwork._core.times import clock


class History:
    """What this client knows of the changes that one primary has, in one era."""

    def __init__(self, info: Mapping[str, str], time_offset: float, earlier: Iterable["History"]) -> None:
        """`info` is the server's first reply to INFO, and `earlier` are the histories that it may have taken over."""
        self._id: str | None = None
        self._time_offset = time_offset
        self._confirmed_offset = 0.0
        """No change that was acknowledged to this client lies beyond it."""
        self._complete_since = clock()
        """The server has every change that was acknowledged to this client from then on."""
        self._clock_jump = 0.0
        """Seconds by which its clock is ahead of its predecessor's."""

        taken_id, first_own_offset = info.get("master_replid2", ""), int(info.get("second_repl_offset", -1))
        predecessor = next((one for one in earlier if one._id == taken_id), None)
        if predecessor and predecessor._confirmed_offset < first_own_offset:
            self._confirmed_offset, self._complete_since = predecessor._confirmed_offset, predecessor._complete_since
            self._clock_jump = max(0, time_offset - predecessor._time_offset)

    def note_survey(self, info: Mapping[str, str], time_offset: float, *, learns_offsets: bool) -> None:
        """Without `learns_offsets`, changes will be acknowledged that `note_confirmed` is not told of."""
        self._id, self._time_offset = info.get("master_replid"), time_offset
        if not learns_offsets:
            self._confirmed_offset = math.inf

    def note_confirmed(self, offset: float) -> None:
        self._confirmed_offset = max(self._confirmed_offset, offset)

    def has_kept(self, granted_at: float, deadline: float) -> bool:
        """Whether the server is sure to have had a lease, and not to have taken it for lapsed. With `clock()` times."""
        return granted_at >= self._complete_since and clock() + self._clock_jump < deadline
