"""A queue as the dashboard and the command line need it: any place in a list, and exactly the message that was shown.

An id does not name one message: it can have a run, a successor, and many that are dead or finished. A birth does.
"""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any, NamedTuple, Self

from latchwork._core.checks import Id, id_bytes
from latchwork._core.runtime import Runtime
from latchwork._core.script import Script
from latchwork._core.times import instant_micros
from latchwork._messages import store
from latchwork._messages.core import QueueCore, selection
from latchwork._messages.declaring import BaseQueue
from latchwork._messages.listing import KeyListing, Listed, Lister
from latchwork._messages.record import decode_record
from latchwork._messages.types import Cancelled, KeyStatus, State
from latchwork._redis.session import Session

__all__ = ["END", "START", "Inspector", "Listed", "Selection", "is_position", "position_at"]

_STATES = {letter: state for state, letter in store.STATES.items()}
_TIME_SIZE = 7
_MOST_BYTES = 16 * 1024 * 1024

START, END = b"", b"\x1f" + b"\xff" * (2 * _TIME_SIZE - 1)
"""The positions before and after every message."""


class Selection(NamedTuple):
    state: State
    tag: str | None = None
    key: str | None = None


def position_at(time: datetime) -> bytes:
    """Just before the messages that are due at this time, or that finished then."""
    return instant_micros(time, "the time").to_bytes(_TIME_SIZE) + bytes(_TIME_SIZE)


def is_position(data: bytes) -> bool:
    return data == START or (len(data) >= 2 * _TIME_SIZE and data[0] <= END[0])


class Inspector:
    def __init__(self, queue: QueueCore, session: Session, runtime: Runtime) -> None:
        self._queue = queue
        self._session = session
        self._runtime = runtime

    @classmethod
    def aio(cls, queue: BaseQueue[Any]) -> Self:
        return cls(queue._core, *queue._core.hub.aio())

    @classmethod
    def blocking(cls, queue: BaseQueue[Any]) -> Self:
        """Its methods are for `drive`."""
        return cls(queue._core, *queue._core.hub.blocking())

    async def page(self, which: Selection, start: bytes, limit: int, *, back: bool = False) -> list[Listed]:
        """The messages after a position, or before it, nearest first. It stops short after 16 MiB."""
        found, size = list[Listed](), 0
        lister = Lister(self._queue, *which)
        while len(found) < limit and size < _MOST_BYTES:
            page = await lister.read(self._session, self._runtime, start, limit - len(found), back=back)
            if page.end is None:
                break
            found += page.listed
            start, size = page.end, size + page.size
        return found

    async def counts(self, tag: str | None = None, key: str | None = None) -> dict[State, int]:
        counts = await self._read(store.COUNT, *selection(tag, key), *store.STATES.values())
        return dict(zip(store.STATES, counts, strict=True))

    async def namesakes(self, id: Id, born: int | None = None) -> list[Listed]:
        """The pending, the running, and up to 20 each of the dead and the finished, newest first."""
        name = id_bytes(id)
        found = await self._read(store.NAMESAKES, name, b"" if born is None else b"%d" % born)
        return [self._listed(name, _STATES[state], packed, run) for state, packed, run in found]

    async def keys(self, troubled: bool) -> AsyncIterator[tuple[KeyStatus, tuple[str, int] | None]]:
        """Each with the id and birth of the message that has halted it, or on which it is stuck."""
        listing = KeyListing(self._queue, troubled)
        while page := await listing.next_page(self._session, self._runtime):
            for status in page:
                yield status, listing.blockers.get(status.key)

    async def longest_lines(self) -> list[KeyStatus]:
        """Longest first. It has every key with over 0.5% of the messages in all lines, and some of the others."""
        found = await KeyListing(self._queue, False, long=True).next_page(self._session, self._runtime)
        return sorted(found, key=lambda key: -key.pending)

    async def cancel(self, id: Id, state: State, born: int, *, abort: bool) -> Cancelled:
        """Only this message, and only in this state."""
        args = id_bytes(id), b"%d" % abort, b"", store.STATES[state], b"%d" % born
        return Cancelled((await self._change(store.CANCEL, *args)).decode())

    async def reschedule(self, id: Id, born: int, due: tuple[int, int]) -> bool:
        return bool(await self._change(store.RESCHEDULE, id_bytes(id), *(b"%d" % n for n in (*due, born))))

    def _listed(self, id: bytes, state: State, packed: bytes, run: bytes) -> Listed:
        record = decode_record(packed)
        return Listed(self._queue.listed(id, state, record, run), record.born)

    async def _read(self, script: Script, *args: bytes) -> Any:
        return await self._queue.read(self._session, self._runtime, script, *args)

    async def _change(self, script: Script, *args: bytes) -> Any:
        return await self._queue.change(self._session, self._runtime, script, *args)
