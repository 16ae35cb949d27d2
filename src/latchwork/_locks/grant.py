"""This process's record of a lease: until when it is safe to rely on, and why it ended."""

import logging
import os
from typing import TYPE_CHECKING, Protocol

from latchwork._core.checks import quoted
from latchwork._core.renewer import Renewable
from latchwork._core.times import clock
from latchwork._redis.session import Session

if TYPE_CHECKING:
    from latchwork._locks.mechanism import Mechanism

log = logging.getLogger("latchwork.locks")


class User(Protocol):
    def _grant_ended(self) -> None:
        """Called on whichever thread finds that out, perhaps twice. Must not block."""


class Grant(Renewable):
    """A lease as the server granted it. Reentrant acquisitions share one."""

    __slots__ = (
        "__weakref__",
        "ends",
        "id",
        "is_over",
        "is_returned",
        "loss",
        "mechanism",
        "session",
        "since",
        "token",
        "users",
    )

    def __init__(self, session: Session, mechanism: "Mechanism", id: bytes, token: int, sent_at: float) -> None:
        super().__init__(mechanism.renew, mechanism.keys[0], 0)
        self.session = session
        self.mechanism = mechanism
        self.id = id
        self.token = token
        self.since = clock()
        self.ends = sent_at + mechanism.max_hold
        self.is_over = self.is_returned = False
        self.loss = ""
        self.users: set[User] = set()
        self.extend(sent_at)

    def extend(self, sent_at: float) -> None:
        """Count the lease from when its request was sent: the server cannot have started counting sooner."""
        mechanism = self.mechanism
        lifetime = min(mechanism.ttl, self.ends - sent_at)
        # The margin covers the two clocks running at different speeds.
        self.deadline = sent_at + lifetime * 0.99 - 0.002
        self.due = sent_at + mechanism.period

    def is_held(self) -> bool:
        if self.is_over or self.session.pid != os.getpid():
            return False
        if clock() >= self.deadline:
            self.lapse()
        return not self.is_over

    def lapse(self) -> None:
        reached_max_hold = self.ends - self.deadline < 0.01 * self.mechanism.ttl + 0.003
        self.lose("it reached its max_hold" if reached_max_hold else "it could not be renewed in time")

    def lose(self, reason: str) -> None:
        if not self.is_over:
            self.is_over, self.loss = True, reason
            self.end()
            if not self.session.closed:
                self.session.threads.submit(self._log_loss)  # a slow log handler must not hold up the renewer

    def end(self) -> None:
        self.is_over = True
        self.session.renewer.remove(self)
        if self.users:
            for user in self.users.copy():
                user._grant_ended()

    def _log_loss(self) -> None:
        name = self.mechanism.name
        log.warning("lost the lock %s: %s", quoted(name), self.loss, extra={"lock": name, "token": self.token})
