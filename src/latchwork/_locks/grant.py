"""This process's record of a lease: until when it is safe to rely on, and why it ended."""

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from latchwork._core.checks import quoted
from latchwork._core.renewer import Renewable
from latchwork._core.times import clock
from latchwork._redis.session import Session

if TYPE_CHECKING:
    from latchwork._locks.mechanism import Mechanism

log = logging.getLogger("latchwork.locks")


class Grant(Renewable):
    """A lease as the server granted it. Reentrant acquisitions share one."""

    __slots__ = ("ends", "id", "is_over", "listeners", "loss", "mechanism", "session", "since", "token", "users")

    def __init__(self, session: Session, mechanism: "Mechanism", id: bytes, token: int, sent_at: float) -> None:
        super().__init__(mechanism.renew, mechanism.keys[0], 0)
        self.session = session
        self.mechanism = mechanism
        self.id = id
        self.token = token
        self.since = clock()
        self.ends = sent_at + mechanism.max_hold
        self.is_over = False
        self.loss = ""
        self.users: set[object] = set()
        self.listeners: list[Callable[[], object]] = []
        """Called when the grant is over, on whichever thread finds that out. None may block."""
        self.extend(sent_at)

    def extend(self, sent_at: float) -> None:
        """Count the lease from when its request was sent: the server cannot have started counting sooner."""
        mechanism = self.mechanism
        lifetime = min(mechanism.ttl, self.ends - sent_at)
        # The margin covers the two clocks running at different speeds.
        self.deadline = sent_at + lifetime * 0.99 - 0.002
        self.due = sent_at + mechanism.period

    def is_held(self) -> bool:
        if not self.is_over and clock() >= self.deadline and self.session.pid == os.getpid():
            self.lapse()
        return not self.is_over and self.session.pid == os.getpid()

    def lapse(self) -> None:
        reached_max_hold = self.ends - self.deadline < 0.01 * self.mechanism.ttl + 0.003
        self.lose("it reached its max_hold" if reached_max_hold else "it could not be renewed in time")

    def lose(self, reason: str) -> None:
        if not self.is_over:
            self.loss = reason
            self.end()
            if not self.session.closed:
                self.session.threads.submit(self._log_loss)  # a slow log handler must not hold up the renewer

    def end(self) -> None:
        self.is_over = True
        self.session.renewer.remove(self)
        while self.listeners:
            try:
                listener = self.listeners.pop()
            except IndexError:  # another thread is here too
                return
            listener()

    def listen(self, listener: Callable[[], object]) -> None:
        self.listeners.append(listener)
        if self.is_over:
            self.end()

    def _log_loss(self) -> None:
        name = self.mechanism.name
        log.warning("lost the lock %s: %s", quoted(name), self.loss, extra={"lock": name, "token": self.token})
