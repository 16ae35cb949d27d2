"""Finding and breaking deadlocks between threads, tasks and processes.

A caller that has waited for a second, and holds other locks in its `with` blocks, publishes that. Its process then
follows such waits from lock to lock, in the background. The youngest waiter of a cycle that has lasted gives up.
"""

import math
from collections.abc import Callable, Sequence

from latchwork._core.renewer import Renewable
from latchwork._core.runtime import drive
from latchwork._core.script import Call
from latchwork._core.times import clock
from latchwork._locks import store, wait_graph
from latchwork._locks.lease import BaseLease
from latchwork._redis.session import Session

_PUBLISH_AFTER = 1
_PUBLISH_EVERY = 1.5
_LOOK_EVERY = 0.5
_TIMEOUT = 1


class HoldersWait(Renewable):
    """The wait, for the lock `wanted`, of a thread or task whose open blocks have `leases`."""

    def __init__(
        self,
        session: Session,
        id: bytes,
        wanted: bytes,
        began: float,
        leases: Sequence[BaseLease],
        wake: Callable[[], None],
    ) -> None:
        super().__init__(
            session.part(_Detector).tend, store.waits_key(session.prefix), _beat_after(began + _PUBLISH_AFTER)
        )
        self.id = id
        self.wanted = wanted
        self.wake = wake
        self.publish_at = 0.0
        self.is_over = False
        self.sighting: wait_graph.Cycle = []
        """The cycle that it would break, as that was first seen."""
        self.deadlock = ""
        """Describes that cycle, once this wait must give up."""
        self._session = session
        self._leases = leases

    @property
    def is_endless(self) -> bool:
        """False while a `wait` or a `max_hold` may yet break the tie."""
        grants = (lease._grant for lease in self._leases if lease.held)
        return self.id.endswith(store.ENDLESS) and all(grant.ends == math.inf for grant in grants)

    def end(self) -> None:
        self.is_over = True
        if self.publish_at:
            self.due = 0
            self._session.renewer.add(self)  # which takes back what was published
        else:
            self._session.renewer.remove(self)

    def publication(self, *, is_over: bool) -> list[Call]:
        session = self._session
        holders = list({lease._grant.id for lease in self._leases if is_over or lease.held})
        who = store.who(session.host, session.pid)
        description = b"" if is_over else store.wait_description(self.is_endless, who, self.wanted)
        return [Call(store.PUBLISH_WAIT, (self.key,), [self.id, description, *ids]) for ids in store.batches(holders)]


class _Detector:
    """Looks after all of a session's `HoldersWait`s together."""

    def __init__(self, session: Session) -> None:
        self._session = session
        session.on_close.append(self._close)

    def tend(self, waits: list[HoldersWait]) -> None:
        """The renewer's duty."""
        now = clock()
        due = _beat_after(now + 0.05)
        calls, published, endless = [], [], {}
        for wait in waits:
            wait.due = due
            must_publish = now >= wait.publish_at
            if must_publish:
                # Set before `is_over` is read, while `end` does the reverse, so one of the two sees the other.
                wait.publish_at = now + _PUBLISH_EVERY
            if wait.is_over:
                self._session.renewer.remove(wait)
                calls += wait.publication(is_over=True)
                continue
            if must_publish:
                calls += wait.publication(is_over=False)
                published.append(wait)
            if wait.is_endless and not wait.deadlock:
                endless[wait.id] = wait
        if None in self._session.blocking.pipeline(calls, _TIMEOUT):
            for wait in published:
                wait.publish_at = now  # at the next look, as nobody can see a cycle until then
        if endless:
            self._look(endless)

    def _look(self, waits: dict[bytes, HoldersWait]) -> None:
        session = self._session
        wanted = {wait.wanted for wait in waits.values()}
        edges = drive(wait_graph.edges_from(session.blocking, session.prefix, wanted, set(waits)))
        for cycle in wait_graph.cycles(edges):
            if wait := waits.get(cycle[0].wait.waiter):
                if wait_graph.members(cycle) != wait_graph.members(wait.sighting):
                    wait.sighting = cycle
                elif wait_graph.has_lasted(wait.sighting, cycle):
                    self._break(wait, cycle)

    def _break(self, wait: HoldersWait, cycle: wait_graph.Cycle) -> None:
        # Processes look at different moments, and so can choose differently where cycles overlap. The server decides.
        ids = [edge.wait.waiter for edge in cycle] + [edge.writer for edge in cycle if edge.writer]
        if drive(self._session.blocking.call(store.CHOOSE_VICTIM, (wait.key,), ids, 0)):
            wait.deadlock = wait_graph.describe(cycle)
            wait.wake()

    def _close(self, left: set[Renewable]) -> None:
        published = (item for item in left if isinstance(item, HoldersWait) and item.publish_at)
        calls = [call for wait in published for call in wait.publication(is_over=True)]
        self._session.blocking.pipeline(calls, _TIMEOUT)


def _beat_after(moment: float) -> float:
    """On a shared beat, so that one look serves all of a process's waits. It falls between the waiters' renewals."""
    return (math.ceil(moment / _LOOK_EVERY - 0.5) + 0.5) * _LOOK_EVERY
