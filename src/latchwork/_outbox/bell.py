"""Tells a database's relay of commits, without making the application wait for the server."""

import atexit
import os
import threading
from collections import deque
from contextlib import suppress

from latchwork._core.runtime import drive
from latchwork._outbox import store
from latchwork._redis.session import Session
from latchwork.errors import LatchworkError

_WAIT_AT_EXIT = 0.5


class Bell:
    """Rings on a thread, once for all the commits that came while it last rang."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._commits: deque[tuple[str, int]] = deque()
        self._ringing = threading.Lock()
        atexit.register(self._finish)  # a script that commits and ends would otherwise leave its rows to the poll
        session.before_close.append(self._finish)

    def ring(self, database: str, rows: int) -> None:
        self._commits.append((database, rows))
        if self._ringing.acquire(blocking=False):
            self._session.threads.submit(self._ring_for_all)

    def _ring_for_all(self) -> None:
        try:
            rows: dict[str, int] = {}
            for _ in range(len(self._commits)):
                database, more = self._commits.popleft()
                rows[database] = rows.get(database, 0) + more
            for database, count in rows.items():
                with suppress(LatchworkError):
                    drive(store.ring(self._session.blocking, self._session.prefix, database, count))
        finally:
            self._ringing.release()
        if self._commits and self._ringing.acquire(blocking=False):
            self._session.threads.submit(self._ring_for_all)

    def _finish(self) -> None:
        atexit.unregister(self._finish)
        if self._session.pid == os.getpid() and self._ringing.acquire(timeout=_WAIT_AT_EXIT):
            self._ringing.release()
