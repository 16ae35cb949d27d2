"""When a consumer next looks for work, going by the server's replies and notices; see wake.lua. Times are `clock()`."""

import math
import random
from collections import deque

from latchwork._core.times import MICRO, clock
from latchwork._messages.exchange import Exchanged

_ROOM_POLL = 0.1
_STAND_IN_AFTER = 0.1
_CROWD_POLL = 2.5  # times the usual interval, and within the life of the receipt that shows the worker as idle
_LEAST_PAUSE = 0.0005  # so that a dense stream of due times is still claimed in batches


class Lookout:
    def __init__(self, name: bytes) -> None:
        self.suspect_at = math.inf
        self._name = name
        self._work_at = math.inf
        self._poll_at = 0.0
        self._planned_at = math.inf
        self._heard: deque[float] = deque(maxlen=1)  # each notice supersedes the last

    def hear(self, notice: bytes) -> None:
        """Any thread may call this."""
        wait, crowd, *names = notice.split() or (b"0", b"0")
        self._heard.append(clock() + _turn(int(wait) / MICRO, 0 if self._name in names else int(crowd)))

    def has_heard_of_sooner_work(self) -> bool:
        """Whether the consumer would sleep too long. In a crowd, most notices only put a look off."""
        return any(work_at < self._planned_at for work_at in self._heard.copy())

    def plan(self) -> float:
        """When to look. The consumer must take its next step by then, or as soon as it has a free slot."""
        self._planned_at = math.inf  # for a notice that arrives meanwhile
        self._follow_notice()
        self._planned_at = min(self._work_at, self._poll_at, self.suspect_at)
        return self._planned_at

    def look_at_once(self) -> None:
        self._work_at = 0

    def begin_look(self) -> None:
        if self._work_at <= clock():
            self._work_at = math.inf

    def expect_more(self, reply: Exchanged) -> None:
        """After a reply with as many claims as were asked for."""
        self._work_at, self.suspect_at = 0, clock() + reply.suspect_in

    def expect(self, reply: Exchanged, sent_at: float, poll_interval: float, *, wanted_suspects: bool) -> None:
        """After a reply with fewer."""
        self._follow_notice()  # first, as it may be older than the reply
        # Counted from the request, so that the next one reaches the server just as the message falls due.
        wait = reply.ready_in and _turn(max(reply.ready_in, _LEAST_PAUSE), reply.crowd)
        self._work_at, now = min(self._work_at, sent_at + wait), clock()
        self._poll_at = now + poll_interval * (_CROWD_POLL if reply.crowd else 1)
        # Another queue's suspects may have the room, and nothing tells when they end.
        self.suspect_at = now + max(reply.suspect_in, _ROOM_POLL if wanted_suspects else 0)

    def _follow_notice(self) -> None:
        if self._heard:
            self._work_at = self._heard.pop()


def _turn(wait: float, crowd: int) -> float:
    """Seconds until a worker looks, if the work is meant for others of a crowd. Ever more of them stand in."""
    return wait + _STAND_IN_AFTER * math.log2(2 + random.random() * crowd) if crowd else wait
