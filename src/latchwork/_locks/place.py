"""A place in a lock's queue. The renewer keeps it, in batches, so a long queue costs its waiters nothing."""

from latchwork._core.renewer import Renewable
from latchwork._core.runtime import Runtime
from latchwork._core.script import Call
from latchwork._core.times import clock
from latchwork._locks import store
from latchwork._locks.mechanism import Mechanism, send_merged
from latchwork._redis.session import Session

WAITER_TTL = 1.5
_PERIOD = 0.5
_RENEWAL = store.renewal(b"w", WAITER_TTL)


class Place(Renewable):
    __slots__ = ("_channel", "_renewal", "_runtime", "id", "mechanism", "session", "turn")

    def __init__(self, session: Session, runtime: Runtime, mechanism: Mechanism, name: bytes, id: bytes) -> None:
        # On a shared beat, so that all of a process's waiters are renewed in one write.
        super().__init__(self._renew, mechanism.keys[0], _next_beat())
        self.session = session
        self.mechanism = mechanism
        self.id = id
        self.turn = runtime.signal()
        self._runtime = runtime
        self._renewal = Call(store.RENEW, mechanism.keys, (name, id, _RENEWAL))
        self._channel = b"%b:%b" % (self.key, session.id)

    def take(self) -> None:
        self.session.wakeups.watch(self._channel, self.id, self.turn.set)
        self.session.renewer.add(self)

    def leave(self) -> None:
        self.session.renewer.remove(self)
        self.session.wakeups.unwatch(self._channel, self.id)

    @staticmethod
    def _renew(places: list["Place"]) -> None:
        due = _next_beat()
        awake = []
        for place in places:
            if place._runtime.is_stalled():
                # Let it lapse, or a blocked event loop would hold up the queue. It rejoins with its ticket.
                place.due = due
            else:
                awake.append(place)
        if not awake:
            return
        for renewed, verdicts in send_merged(awake, [place._renewal for place in awake], WAITER_TTL / 2):
            for place, verdict in zip(renewed, verdicts, strict=True):
                place.due = due
                if verdict != store.RENEWED:
                    place.turn.set()


def _next_beat() -> float:
    return ((clock() + 0.05) // _PERIOD + 1) * _PERIOD
