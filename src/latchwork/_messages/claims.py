"""The claims that a worker has on one queue. The renewer extends them together, whatever the worker's loop does."""

from latchwork._core.renewer import Renewable
from latchwork._core.times import clock
from latchwork._messages import store
from latchwork._messages.core import QueueCore
from latchwork._redis.session import Session

_LEAVING_LEASE = 2


class Claims(Renewable):
    def __init__(self, session: Session, queue: QueueCore, lease: float) -> None:
        super().__init__(self._renew, queue.keys[0], clock() + lease / 3)
        self.handles: set[bytes] = set()
        self.is_shortened = False
        """Whether the server knows that the worker is leaving."""
        self._session = session
        self._queue = queue
        self._lease = lease
        self._is_leaving = False
        session.renewer.add(self)

    def shorten(self) -> None:
        """Hold on only briefly from now on, and let a lapse cost no attempt."""
        self._is_leaving, self._lease, self.due = True, min(self._lease, _LEAVING_LEASE), 0
        self._session.renewer.add(self)

    def close(self) -> None:
        self._session.renewer.remove(self)

    @staticmethod
    def _renew(batch: list["Claims"]) -> None:
        sent_at = clock()
        session = batch[0]._session
        owners, calls = [], []
        for claims in batch:
            handles = list(claims.handles)
            for start in range(0, len(handles), store.BATCH):
                owners.append((claims, claims._is_leaving))
                some = handles[start : start + store.BATCH]
                calls.append(store.renewal(session, claims._queue.keys, claims._lease, claims._is_leaving, some))
        timeout = min(5, max(0.5, min(claims._lease for claims in batch) / 3))
        failed = set()
        for (claims, was_leaving), lost in zip(owners, session.blocking.pipeline(calls, timeout), strict=True):
            if lost is None or was_leaving != claims._is_leaving:
                failed.add(claims)
            else:
                claims.is_shortened = was_leaving
                claims.handles.difference_update(lost)
        for claims in batch:
            if claims not in failed:
                claims.due = sent_at + claims._lease / 3
