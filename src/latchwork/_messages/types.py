"""The values that users pass to queues and get back."""

import enum
import math
import random
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from latchwork._core.checks import Id, count
from latchwork._core.times import Duration, delay_micros, seconds
from latchwork._messages.lease import Leased
from latchwork._messages.outcomes import encode_progress

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

State: TypeAlias = Literal["pending", "running", "dead", "done", "expired", "cancelled"]
IfExists: TypeAlias = Literal["error", "keep", "replace"]


@dataclass(slots=True)
class Message(Leased, Generic[T_co]):
    """A message, as a handler or a listing sees it. In a test, `Message(id="1", body=order)` is enough."""

    id: str
    body: T_co = field(repr=False)
    """In a listing, a body that does not decode is its stored bytes."""
    due: datetime = field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1
    """From 1. For a pending message the attempt to come, and for a dead or finished one its last, or 0."""
    state: State = "running"
    tag: str | None = None
    error: str | None = field(default=None, repr=False)
    """Why the last attempt failed, with its traceback."""
    error_type: str | None = None
    """The name of that error's class, if there was an exception. For a group, that of its first member."""
    error_message: str | None = field(default=None, repr=False)
    sent: datetime = field(default_factory=lambda: datetime.now(UTC), repr=False)
    """When it was first sent. No retry or requeue moves this."""
    started: datetime | None = field(default=None, repr=False)
    """When its current or last run was claimed."""
    worker: str | None = field(default=None, repr=False)
    """The `WorkerInfo.id` of the worker of that run."""
    key: str | None = None
    priority: int = 0
    expires: datetime | None = field(default=None, repr=False)
    schedule_id: str | None = field(default=None, repr=False)
    """The schedule of which it is a tick."""
    finished: datetime | None = field(default=None, repr=False)
    """When it became done, expired or cancelled."""
    progress: Any = field(default=None, repr=False)
    """What a run of it last gave to `report`. The next attempt starts with it."""
    result: Any = field(default=None, repr=False)
    """What its handler returned, as plain JSON values."""

    def report(self, value: Any) -> None:
        """Show a JSON value of up to 16 KiB as this run's `progress`, within a second. Does no I/O."""
        self._own_claim().report(encode_progress(value))
        self.progress = value


@dataclass(slots=True, unsafe_hash=True)  # a frozen one takes five times as long to make
class Outgoing(Generic[T_co]):
    """A body for `send_many`, with the options of `send`."""

    body: T_co = field(repr=False)
    _: KW_ONLY
    delay: Duration | None = None
    at: datetime | None = None
    id: Id | None = None
    if_exists: IfExists = "error"
    max_delay: Duration | None = None
    tag: str | None = None
    key: Id | None = None
    priority: int = 0
    expires: Duration | datetime | None = None
    unique_for: Duration | None = None


@dataclass(slots=True)
class Receipt:
    """What `send` stored."""

    id: str
    due: datetime
    is_new: bool
    """False if a message with this id was kept, or a pending one replaced."""


class Cancelled(enum.Enum):
    """The outcome of `cancel`. Only `REMOVED` is true."""

    REMOVED = "removed"
    """The message will never run."""
    RUNNING = "running"
    """Too late: this run goes on, unless it was aborted, but with no retry and no successor."""
    NOT_FOUND = "not_found"
    """No such message is pending or running."""

    def __bool__(self) -> bool:
        return self is Cancelled.REMOVED


@dataclass(frozen=True, slots=True)
class QueueStats:
    """A queue's counts at one moment."""

    pending: int
    overdue: int
    """Those of the pending that are due."""
    running: int
    dead: int
    paused: bool
    lateness: float
    """Seconds for which the oldest overdue message has been due, not counting a wait for its key's limits."""
    workers: int
    """Live workers that have a handler for the queue."""
    done: int = 0
    """Messages that have succeeded, ever."""
    failed: int = 0
    """Attempts that have failed, crashed or been rejected, ever."""
    expired: int = 0
    """Messages that have expired, ever."""
    halted: int = 0
    """Keys that wait for a dead message to be requeued or deleted."""
    stuck: int = 0
    """Other keys of an ordered queue that have been on one message for an hour."""
    schedules: int = 0
    schedules_due: int = 0
    """Those that wait for a worker to look at them and issue their ticks. They count for `lateness`."""
    schedules_broken: int = 0
    """Those that a worker could not evaluate."""
    abandoned: int = 0
    """Those of the running whose claims have lapsed, with no worker there to take them back."""

    @property
    def is_unattended(self) -> bool:
        """Whether a message could start and nobody takes it: there is no worker, and none was pulled with `receive`."""
        return self.lateness > 0 and not self.workers and self.running == self.abandoned

    @property
    def is_behind(self) -> bool:
        """Whether a message has been due for more than 10 s."""
        return self.lateness > 10


@dataclass(frozen=True, slots=True)
class KeyStatus:
    """A key that is in use."""

    key: str | None
    """None for messages with no key, which are listed only while their line is halted or stuck."""
    pending: int
    running: int
    halted: bool
    """It waits for a dead message to be requeued or deleted."""
    stuck: bool
    """It is not halted, but has been on one message of an ordered queue for an hour."""


class Retry(Exception):
    """Raise this in a handler to run the message again after `delay`.

    That is no failure, and starts the count of failures in a row again. With `counts=True` it uses an attempt.
    """

    delay: Duration = 1  # for a subclass that sets none
    counts = False

    def __init__(self, delay: Duration | None = None, *, counts: bool = False) -> None:
        self.delay = self.delay if delay is None else delay
        super().__init__(self.delay)
        delay_micros(self.delay)
        self.counts = counts or self.counts


class Reject(Exception):
    """Raise this in a handler to make the message dead at once."""

    reason = "rejected by its handler"

    def __init__(self, reason: str | None = None) -> None:
        self.reason = self.reason if reason is None else reason
        super().__init__(self.reason)


class Backoff:
    """The pause before each retry: `first`, then `factor` times the last, up to `cap`. Jitter takes off up to 25%."""

    def __init__(self, first: Duration = 1, factor: float = 3, cap: Duration = 3600) -> None:
        self.first = seconds(first, "first")
        self.cap = seconds(cap, "cap")
        self.factor = factor
        if not 1 <= factor < math.inf:
            raise ValueError(f"factor must be a finite number of at least 1, not {factor}")

    def delay(self, failures: int) -> float:
        """Seconds to wait after the given number of failures, counted from 1."""
        growth = math.exp(min(100, (failures - 1) * math.log(self.factor)))
        return min(self.cap, self.first * growth) * random.uniform(0.75, 1)

    def __repr__(self) -> str:
        return f"Backoff(first={self.first:g}, factor={self.factor:g}, cap={self.cap:g})"


class Rate:
    """`n` messages in `per` seconds, for all workers together, evenly spaced. A window can get 1% more, rounded up."""

    def __init__(self, n: int, per: Duration = 1) -> None:
        self.n = count(n, "a rate's n", least=1)
        self.per = seconds(per, "per", least=0.001)

    def __repr__(self) -> str:
        return f"Rate({self.n}, per={self.per:g})"
