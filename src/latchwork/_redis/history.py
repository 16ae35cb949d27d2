"""Tells, by replication offsets, whether a new primary has all that an earlier one confirmed to this client."""

from collections.abc import Mapping
from dataclasses import dataclass

from latchwork._core.times import clock


@dataclass
class History:
    """The stream of changes that one primary sends to its replicas."""

    id: str
    time_offset: float
    """What to add to `clock()` to get that primary's time."""
    since: float
    """Every change that this client has sent from then on has had to be confirmed. Infinite until that is sure."""
    confirmed_offset: float = 0
    """All that have been confirmed lie at or before this."""

    def note_confirmed(self, offset: float) -> None:
        self.confirmed_offset = max(self.confirmed_offset, offset)
        self.since = min(self.since, clock())

    def is_inherited_by(self, info: Mapping[str, str]) -> bool:
        """Whether the server with this INFO had replicated all of those changes when it became a primary."""
        first_own_offset = int(info.get("second_repl_offset", -1))
        return info.get("master_replid2") == self.id and self.confirmed_offset < first_own_offset
