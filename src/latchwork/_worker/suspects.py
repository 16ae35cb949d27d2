"""The room that a process has for suspects: messages that were running during several crashes; see exchange.lua."""

import os
import threading
from collections import defaultdict

from latchwork._messages.claims import Claim
from latchwork._messages.exchange import WHOLE_ROOM, Terms


class _Room:
    """Shared by all queues of a process, since a crash takes all of their runs with it."""

    def __init__(self) -> None:
        self.free = WHOLE_ROOM
        self.mutex = threading.Lock()


_rooms_by_pid: defaultdict[int, _Room] = defaultdict(_Room)


class Suspects:
    """The part of the room that one queue has taken."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._room = _rooms_by_pid[os.getpid()]
        self._taken = 0
        self._claims: set[Claim] = set()

    def take_room(self) -> int:
        """Take all that is free, for one request."""
        with self._room.mutex:
            free, self._room.free = self._room.free, 0
        self._taken += free
        return free

    def keep_room_for(self, new: list[Claim], held: set[Claim]) -> None:
        """After a reply, give back what the claims that are still held do not need."""
        if self._taken:
            self._claims.update(claim for claim in new if self._terms.share_of(claim.record))
            self._claims &= held
            in_use = sum(self._terms.share_of(claim.record) for claim in self._claims)
            with self._room.mutex:
                self._room.free += self._taken - in_use
            self._taken = in_use

    def close(self) -> None:
        self.keep_room_for([], set())
