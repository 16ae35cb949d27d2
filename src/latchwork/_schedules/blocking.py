"""The queue that users have, for threads: its messages, and its schedules."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from zoneinfo import ZoneInfo

from latchwork._core.checks import Id
from latchwork._core.lazy import OnFirstUse
from latchwork._core.runtime import drive
from latchwork._core.times import Duration
from latchwork._cron.types import Missed, Overlap
from latchwork._messages import blocking as messages
from latchwork._messages.types import T
from latchwork._schedules import saving, snapshots
from latchwork._schedules.aio import AsyncQueue
from latchwork._schedules.issuer import IssuesTicks
from latchwork._schedules.snapshots import QueueSchedule
from latchwork._schedules.types import Recurring


class Queue(IssuesTicks, messages.Queue[T]):
    """Delayed messages and schedules with bodies of one type, from `Client.queue`."""

    @property
    def aio(self) -> AsyncQueue[T]:
        """The same queue, for async code."""
        return self._aio

    @OnFirstUse
    def _aio(self) -> AsyncQueue[T]:
        return AsyncQueue(self._core, self._handlers)

    def schedule(
        self,
        body: T,
        *,
        id: Id,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str | ZoneInfo | timezone = "UTC",
        start: datetime | None = None,
        end: datetime | None = None,
        jitter: Duration = 0,
        overlap: Overlap = "skip",
        missed: Missed = "latest",
        key: Id | None = None,
        priority: int = 0,
        tag: str | None = None,
        expires: Duration | None = None,
    ) -> None:
        """Make or change a schedule, each of whose ticks is a message with this body. Saving it unchanged does nothing.

        Args:
            id: Its name in this queue, which each tick has as `message.schedule_id`.
            cron: An expression as for `Client.cron`, read on the clock of `tz`.
            every: Or an interval, counted from `start` or else from the first call.
            start: No tick is before this instant, and none is after `end`.
            jitter: Delays all of its ticks by one amount below this, which follows from its id.
            overlap: While a run is going, "skip" the next tick, or "allow" it to run beside it.
            missed: Of the ticks that nobody was up for, run the "latest", "all" (the last 100), or "skip" them.
            key: As for `send`, and so are `priority` and `tag`.
            expires: How long after a tick its message may still start.
        """
        item = Recurring(
            body, id=id, cron=cron, every=every, tz=tz, start=start, end=end, jitter=jitter, overlap=overlap,
            missed=missed, key=key, priority=priority, tag=tag, expires=expires,
        )  # fmt: skip
        drive(saving.save(self._core, *self._core.hub.blocking(), item))

    def schedule_many(self, items: Iterable[Recurring[T]]) -> int:
        """Make or change any number of schedules in order, in batches, and return how many.

        If this fails part way, the error's `stored` attribute and its note say how many of the first were saved.
        """
        return drive(saving.Bulk(self._core, *self._core.hub.blocking()).store(items))

    def unschedule(self, id: Id) -> bool:
        """Remove a schedule, with any tick that has not started. False if there is none with this id."""
        return drive(saving.remove(self._core, *self._core.hub.blocking(), id))

    def get_schedule(self, id: Id) -> QueueSchedule[T] | None:
        """The schedule with this id, as it is now."""
        return drive(snapshots.get(self._core, *self._core.hub.blocking(), QueueSchedule, id))

    def schedules(
        self, tag: str | None = None, *, after: Id | None = None, broken: bool = False, reverse: bool = False
    ) -> Iterator[QueueSchedule[T]]:
        """The schedules in the order of their ids as text, fetched a page at a time.

        Args:
            tag: Only those with this tag.
            after: Only those that follow this id.
            broken: Only those that a worker could not evaluate.
            reverse: From the last id to the first, so that `after` gives those that sort before it.
        """
        return self._schedule_pages(snapshots.Listing(self._core, QueueSchedule, tag, after, broken, reverse))

    def _schedule_pages(self, listing: snapshots.Listing[QueueSchedule[T]]) -> Iterator[QueueSchedule[T]]:
        while page := drive(listing.next_page(*self._core.hub.blocking())):
            yield from page
