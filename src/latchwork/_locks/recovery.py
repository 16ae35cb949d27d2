"""What a session does for all of its locks when a server may have been restarted or promoted.

Such a server may have forgotten leases whose holders still rely on them. Holders look for that several times a second,
and put their leases back (see `Grants`). To give them time, a client that finds a server replaced waits out a pause
before it asks for a lock there, and stores the pause for the clients that never knew the earlier server.
"""

import math

from latchwork._core.script import Call
from latchwork._core.times import MICRO, clock
from latchwork._locks import store
from latchwork._redis.session import Session
from latchwork._redis.topology.replacements import PAUSE, Replacement

_LOOK_EVERY = 0.4


class Recovery:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._buckets = store.buckets(session.prefix)
        self._stored_pauses: dict[bytes, float] = {}
        """For each era whose pause is stored: when it ends."""
        self._looked_at = 0.0
        self._is_looking = False
        self._ran_at = clock()
        self._stalled_until = -math.inf

    def since(self, key: bytes, moment: float) -> Replacement | None:
        """The replacement of a key's server, if it was found after `moment`."""
        latest = self._session.replacements.latest
        replacement = latest.get(address) if latest and (address := self._session.server_of(key)) else None
        return replacement if replacement and moment < replacement.pause_ends - PAUSE else None

    def overlaps(self, key: bytes, sent_at: float) -> bool:
        """Whether a request may have been answered by an earlier server, or have spent time waiting out a pause."""
        return bool(self.since(key, sent_at - PAUSE))

    def note_running(self, *, was_idle: bool = False) -> None:
        """To be called several times a second while locks are in use."""
        now = clock()
        if now - self._ran_at > PAUSE and not was_idle:
            self._stalled_until = now
        self._ran_at = now

    def look(self) -> None:
        """Look for a replacement in the background, if it is time."""
        # The caller's timer may be a little early.
        if clock() - self._looked_at > 0.9 * _LOOK_EVERY and not self._is_looking:
            self._looked_at, self._is_looking = clock(), True
            self._session.threads.submit(self._look)

    def unstored(self) -> list[Replacement]:
        """The replacements whose pause is on, and not yet stored by this session."""
        latest = list(self._session.replacements.latest.values())
        return [one for one in latest if one.server.era not in self._stored_pauses and one.pause_ends > clock()]

    def store_pauses(self, last_token: int) -> None:
        """One try at storing each pause in all the buckets of its server."""
        session = self._session
        for replacement in self.unstored():
            sent_at = clock()
            args = replacement.server.era, b"%d" % ((replacement.pause_ends - sent_at) * MICRO), b"%d" % last_token
            there = [keys for keys in self._buckets if session.server_of(keys[0]) == replacement.server.address]
            left = session.blocking.pipeline([Call(store.PAUSE, keys, args) for keys in there], PAUSE / 2)
            if left and None not in left:
                self._stored_pauses[replacement.server.era] = sent_at + min(left) / MICRO

    def is_within_pause(self, replacement: Replacement) -> bool:
        """Whether no client that knew the earlier server can have been granted anything yet."""
        now = clock()
        # A process that has stood still cannot tell for how long the new server has been in use.
        has_stalled = now - self._stalled_until < PAUSE or now - self._ran_at > PAUSE
        return not has_stalled and now < self._stored_pauses.get(replacement.server.era, replacement.pause_ends)

    def _look(self) -> None:
        try:
            self._session.look()
        finally:
            self._is_looking = False
