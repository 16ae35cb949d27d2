"""Queues and deliveries for asyncio."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from datetime import datetime
from typing import Literal, Self

from latchwork._core.checks import Id
from latchwork._core.times import Duration
from latchwork._messages import pulling, sending, waiting
from latchwork._messages.claims import Ending
from latchwork._messages.declaring import BaseQueue
from latchwork._messages.listing import Item, KeyListing, Listing, Pages
from latchwork._messages.types import (
    Cancelled,
    IfExists,
    KeyStatus,
    Message,
    Outgoing,
    QueueStats,
    Receipt,
    State,
    T,
    T_co,
)


class AsyncDelivery(pulling.BaseDelivery[T_co]):
    """A message from `receive`. Each way of settling it returns False, and changes nothing, if its claim is gone."""

    __slots__ = ()

    async def ack(self) -> bool:
        """The message is handled."""
        return await self._settle(*self._queue.hub.aio(), Ending())

    async def retry(self, *, delay: Duration = 0) -> bool:
        """This attempt failed: deliver the message again after `delay`."""
        return await self._retry(*self._queue.hub.aio(), delay)

    async def reject(self, reason: str = "rejected by its receiver") -> bool:
        """Make the message dead."""
        return await self._reject(*self._queue.hub.aio(), reason)


class AsyncQueue(BaseQueue[T]):
    """Delayed messages with bodies of one type, from `AsyncClient.queue`."""

    @property
    def aio(self) -> Self:
        """This queue itself, so that code can take either kind."""
        return self

    async def send(
        self,
        body: T,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        id: Id | None = None,
        if_exists: IfExists = "error",
        max_delay: Duration | None = None,
        tag: str | None = None,
        key: Id | None = None,
        priority: int = 0,
        expires: Duration | datetime | None = None,
        unique_for: Duration | None = None,
    ) -> Receipt:
        """Store a message, due after `delay`, or `at` an instant, or now.

        Args:
            id: A name by which to find or cancel it. By default a random one.
            if_exists: If a message with this id is pending or running: raise `DuplicateMessage`, "keep" that one,
                or "replace" it. A running one is not stopped: its successor starts after it.
            max_delay: With "replace", the message is due this long after the first of its sends at the latest.
            tag: A label that `messages` and `cancel_all` can select by.
            key: A key's messages form one line, in due order, and lines take turns.
            priority: From -100 to 100, higher first. It ranks lines, and never reorders one.
            expires: An instant, or a duration after its first due time, from which no attempt starts.
            unique_for: Once the message has succeeded, its id stays in use until this long after the send.
        """
        item = Outgoing(
            body,
            delay=delay,
            at=at,
            id=id,
            if_exists=if_exists,
            max_delay=max_delay,
            tag=tag,
            key=key,
            priority=priority,
            expires=expires,
            unique_for=unique_for,
        )
        return await sending.send(self._core, *self._core.hub.aio(), item)

    async def send_many(
        self,
        items: Iterable[T | Outgoing[T]] | AsyncIterable[T | Outgoing[T]],
        *,
        on_stored: sending.OnStored | None = None,
    ) -> int:
        """Store any number of messages in order, in batches, and return how many.

        `on_stored` is given each batch's receipts. If this fails part way, the error's `stored` attribute and its
        note say how many of the first items were stored.
        """
        return await sending.BulkSend(self._core, *self._core.hub.aio(), on_stored).send(items)

    async def get(self, id: Id) -> Message[T] | None:
        """The pending message with this id, or else the running one, or else the newest dead or retained one."""
        return await self._core.get(*self._core.hub.aio(), id)

    async def wait(self, id: Id, timeout: Duration | None = None) -> Message[T]:
        """The message with this id, once it is done, expired, cancelled or dead. Raises `TimeoutError` otherwise.

        The queue's handler must have `retain`.
        """
        return await waiting.wait(self._core, *self._core.hub.aio(), id, timeout)

    async def reschedule(self, id: Id, *, delay: Duration | None = None, at: datetime | None = None) -> bool:
        """Give a pending message another due time. False if there is none with this id."""
        return await self._core.reschedule(*self._core.hub.aio(), id, sending.due_micros(delay, at))

    async def cancel(self, id: Id, *, abort: bool = False) -> Cancelled:
        """Remove a pending message. The outcome is true only if it will never run.

        With `abort`, a run that is going loses its lease: an async one is cancelled, and a child process killed.
        """
        return await self._core.cancel(*self._core.hub.aio(), id, abort)

    async def cancel_all(self, *, tag: str | None = None, key: Id | None = None) -> int:
        """Cancel every message with this tag or key, and return how many were removed. Running ones get no retry."""
        return await self._core.cancel_all(*self._core.hub.aio(), tag, key)

    def messages(
        self, state: State = "pending", *, tag: str | None = None, key: Id | None = None
    ) -> AsyncIterator[Message[T]]:
        """The messages in one state, in due order, fetched a page at a time: each once, and none sent meanwhile."""
        return self._pages(Listing(self._core, state, tag, key))

    def keys(self, *, troubled: bool = False) -> AsyncIterator[KeyStatus]:
        """The keys that are in use, or only those that are halted or stuck, fetched a page at a time."""
        return self._pages(KeyListing(self._core, troubled))

    async def stats(self) -> QueueStats:
        """Counts by state, lateness and workers. Costs the same for any backlog."""
        return await self._core.stats(*self._core.hub.aio())

    async def due_within(self, horizons: Sequence[Duration]) -> list[int]:
        """For each horizon, how many pending messages are due by that long from now, the overdue included."""
        return await self._core.due_within(*self._core.hub.aio(), horizons)

    async def requeue(self, id: Message[T] | Id) -> Receipt | None:
        """Revive this dead message, or an id's newest, due now and with fresh attempts. None if there is none.

        It gets a new id if its own is in use.
        """
        return await self._core.requeue(*self._core.hub.aio(), id)

    async def requeue_all(self) -> int:
        """Revive every dead message, and return how many."""
        return await self._core.requeue_all(*self._core.hub.aio())

    async def delete(self, message: Message[T] | Id) -> bool:
        """Delete this dead message, or an id's newest. False if there is none."""
        return await self._core.delete(*self._core.hub.aio(), message)

    async def purge(self, state: Literal["pending", "dead"]) -> int:
        """Delete every message in this state, and return how many."""
        return await self._core.purge(*self._core.hub.aio(), state)

    async def pause(self) -> None:
        """Let no worker start another message until `resume`. Sending goes on."""
        await self._core.set_paused(*self._core.hub.aio(), True)

    async def resume(self) -> None:
        """Let the workers go on."""
        await self._core.set_paused(*self._core.hub.aio(), False)

    async def receive(self, *, limit: int = 1, wait: Duration = 0, lease: Duration = 30) -> list[AsyncDelivery[T]]:
        """Claim up to `limit` due messages, waiting up to `wait` for the first.

        The claims are not renewed: a message that is not settled within `lease` is delivered again.
        """
        return await pulling.receive(
            self._core, *self._core.hub.aio(), AsyncDelivery, limit, wait, lease, self._issue_ticks
        )

    async def _pages(self, listing: Pages[Item]) -> AsyncIterator[Item]:
        while page := await listing.next_page(*self._core.hub.aio()):
            for message in page:
                yield message
