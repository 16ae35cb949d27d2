"""Listing a queue's messages or keys, a page at a time."""

from collections import defaultdict
from typing import Any, NamedTuple, Protocol, TypeVar

from latchwork._core.checks import Id, choice
from latchwork._core.runtime import Runtime
from latchwork._messages import store
from latchwork._messages.core import QueueCore, selection
from latchwork._messages.record import decode_record
from latchwork._messages.types import KeyStatus, Message, State
from latchwork._redis.session import Session

_PAGE = 100
_SHELVES = 4093

Item = TypeVar("Item")


class Pages(Protocol[Item]):
    async def next_page(self, session: Session, runtime: Runtime) -> list[Item]:
        """Empty at the end."""


class Listed(NamedTuple):
    message: Message[Any]
    born: int
    position: bytes = b""


class Page(NamedTuple):
    listed: list[Listed]
    end: bytes | None
    """The position from which to go on, or None if nothing was left."""
    size: int
    """Of the records that were read."""
    stamp: int
    """No message of the queue was born later."""


class Lister:
    """Reads pages of the messages in one state, and with a tag or a key if those are given."""

    def __init__(self, queue: QueueCore, state: str, tag: str | None, key: Id | None) -> None:
        self._queue = queue
        self._state: State = choice(state, "state", tuple(store.STATES))
        self._tag, self._key = selection(tag, key)

    async def read(self, session: Session, runtime: Runtime, start: bytes, limit: int, *, back: bool = False) -> Page:
        args = self._tag, self._key, start, b"%d" % min(limit, _PAGE), b"back" if back else b""
        stamp, rows = await self._queue.read(session, runtime, store.PAGE, store.STATES[self._state], *args)
        listed = []
        for position, id, packed, run in rows:
            record = decode_record(packed)
            if self._tag in (b"", (record.tag or "").encode()):  # with a key, the script goes by that alone
                listed.append(Listed(self._queue.listed(id, self._state, record, run), record.born, position))
        return Page(listed, rows[-1][0] if rows else None, sum(len(row[2]) for row in rows), stamp)


class Listing:
    """Gives each message once, and none that was sent after it began.

    Otherwise a loop that postpones or copies what it is given would meet its own work further on, for ever.
    """

    def __init__(self, queue: QueueCore, state: str, tag: str | None, key: Id | None) -> None:
        self._lister = Lister(queue, state, tag, key)
        self._after = b""
        self._newest = 0
        # Packed, at 8 bytes for each message where a set would take 70.
        self._seen: dict[int, bytearray] = defaultdict(bytearray)

    async def next_page(self, session: Session, runtime: Runtime) -> list[Message[Any]]:
        messages: list[Message[Any]] = []
        while not messages:
            page = await self._lister.read(session, runtime, self._after, _PAGE)
            if page.end is None:
                break
            self._newest, self._after = self._newest or page.stamp, page.end
            for message, born, _ in page.listed:
                seen, mark = self._seen[born % _SHELVES], born.to_bytes(8)
                if born <= self._newest and mark not in seen:
                    seen += mark
                    messages.append(message)
        return messages


class KeyListing:
    def __init__(self, queue: QueueCore, troubled: bool, *, long: bool = False) -> None:
        self._queue = queue
        self._which = b"long" if long else b"troubled" if troubled else b"all"
        self._after: bytes | None = b""
        self.blockers: dict[str | None, tuple[str, int]] = {}
        """For the troubled keys of the last page, the id and birth of the message that each waits for."""

    async def next_page(self, session: Session, runtime: Runtime) -> list[KeyStatus]:
        page: list[Any] = []
        while self._after is not None and not page:
            after, page = await self._queue.read(session, runtime, store.KEYS, self._which, self._after)
            self._after = after or None
        self.blockers = {key.decode() or None: (found[0].decode(), found[1]) for key, *_, found in page if found}
        return [
            KeyStatus(key.decode() or None, pending, running, bool(halted), bool(stuck))
            for key, pending, running, halted, stuck, _ in page
        ]
