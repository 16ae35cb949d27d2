"""The API's requests about a queue's messages and keys."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw
from starlette.exceptions import HTTPException

from latchwork import AsyncClient, Cancelled, Message, Receipt
from latchwork._core.headlines import headline
from latchwork._messages import inspection
from latchwork._messages.inspection import Inspector, Listed, Selection
from latchwork._messages.sending import due_micros
from latchwork._messages.store import lasting_id, repeatable
from latchwork._messages.types import State
from latchwork.web import _views
from latchwork.web._views import View
from latchwork.web._wire import Arguments, Counted, OneMessage, body_and_options

_MOST_GROUPED = 1000
_MOST_GROUPS = 10
_LONGEST_LINES = 10
_PARTICULAR = re.compile(r"\b(?=\w*\d)\w{4,}")  # as in an id or an address. A shorter number is more often a code


class OneQueue(Arguments):
    queue: str


class Browsing(OneQueue):
    state: State = "pending"
    tag: str = ""
    key: str = ""
    after: str = ""
    before: str = ""
    since: datetime | None = None
    offset: Annotated[int, Meta(ge=0, le=10_000)] = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 25


class BrowsingKeys(OneQueue):
    troubled: bool = False
    offset: Annotated[int, Meta(ge=0, le=10_000)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 200


class Searching(OneQueue):
    text: str


class Exact(OneMessage):
    born: int | None = None


class Cancelling(Exact):
    state: Literal["pending", "running"] | None = None
    abort: bool = False


class Rescheduling(Exact):
    delay: float | None = None
    at: datetime | None = None


class OneDead(OneMessage):
    sent: datetime | None = None
    """Tells it from other dead messages with its id."""

    def which(self) -> Message[Any] | str | int:
        return Message(str(self.id), None, sent=self.sent) if self.sent else self.id


class OneGroup(OneQueue):
    """As `/api/errors` gave it. The last two keep out messages that it did not count."""

    pattern: str
    through: str
    newest: int


class Sending(OneQueue):
    body: Raw
    delay: float | None = None
    at: datetime | None = None
    id: str | int | None = None
    if_exists: Literal["error", "keep", "replace"] = "error"
    max_delay: float | None = None
    tag: str | None = None
    key: str | int | None = None
    priority: int = 0
    expires: float | datetime | None = None
    unique_for: float | None = None


def _inspect(client: AsyncClient, given: OneQueue | OneMessage) -> Inspector:
    return Inspector.aio(client.queue(given.queue, Raw))


def _position(cursor: str) -> bytes:
    if cursor == "end":
        return inspection.END
    if re.fullmatch("(?:[0-9a-f]{2})*", cursor) and inspection.is_position(position := bytes.fromhex(cursor)):
        return position
    raise ValueError("this place in the list is not valid; start again from the first page")


async def _dead_by_error(inspector: Inspector) -> dict[str, list[Listed]]:
    groups = defaultdict(list)
    for one in await inspector.page(Selection("dead"), inspection.START, _MOST_GROUPED):
        groups[_PARTICULAR.sub("…", headline(one.message)[:300])].append(one)
    return groups


class MessageReadings:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    def by_path(self) -> dict[str, Callable[[Any], Awaitable[View]]]:
        readings = self.messages, self.message, self.namesakes, self.search, self.errors, self.keys, self.lines
        return {read.__name__: read for read in readings}

    async def messages(self, given: Browsing) -> View:
        inspector, which = _inspect(self._client, given), Selection(given.state, given.tag or None, given.key or None)
        if given.before:
            page = (await inspector.page(which, _position(given.before), given.limit, back=True))[::-1]
            start = inspection.START
        else:
            start = inspection.position_at(given.since) if given.since else _position(given.after)
            page = (await inspector.page(which, start, given.offset + given.limit))[given.offset :]
        first, last = (page[0].position, page[-1].position) if page else (start, None)
        earlier = first != inspection.START and await inspector.page(which, first, 1, back=True)
        later = (last or given.before) and await inspector.page(which, last or start, 1)
        return {
            "messages": [_views.message(one, whole=False) | {"cursor": one.position.hex()} for one in page],
            "earlier": bool(earlier),
            "more": bool(later),
            "counts": await inspector.counts(which.tag, which.key),
        }

    async def message(self, given: Exact) -> View:
        found = await _inspect(self._client, given).namesakes(given.id, given.born)
        if not found:
            raise HTTPException(404, "the queue has no message with this id")
        is_live = found[0].message.state in ("pending", "running")
        return _views.message(found[0] if is_live else max(found, key=lambda one: one.born), whole=True)

    async def namesakes(self, given: Exact) -> View:
        found = await _inspect(self._client, given).namesakes(given.id, given.born)
        return {"messages": [_views.message(one, whole=len(found) == 1) for one in found]}

    async def search(self, given: Searching) -> View:
        inspector = _inspect(self._client, given)
        by_id, by_tag, by_key = await asyncio.gather(
            inspector.namesakes(given.text), inspector.counts(tag=given.text), inspector.counts(key=given.text)
        )
        return {"id": len(by_id), "tag": by_tag, "key": by_key}

    async def errors(self, given: OneQueue) -> View:
        groups = await _dead_by_error(_inspect(self._client, given))
        largest = sorted(groups.items(), key=lambda group: -len(group[1]))[:_MOST_GROUPS]
        return {
            "groups": [
                {
                    "pattern": pattern,
                    "example": headline(members[0].message)[:300],
                    "count": len(members),
                    "through": members[-1].position.hex(),
                    "newest": max(one.born for one in members),
                }
                for pattern, members in largest
            ],
            "total": len(groups),
            "examined": sum(map(len, groups.values())),
        }

    async def keys(self, given: BrowsingKeys) -> View:
        inspector, page, passed = _inspect(self._client, given), list[View](), 0
        async for status, blocker in inspector.keys(given.troubled):
            if len(page) == given.limit:
                return {"keys": page, "more": True}
            if (passed := passed + 1) > given.offset:
                found = await inspector.namesakes(*blocker) if blocker else []
                page.append(asdict(status) | {"blocker": _views.message(found[0], whole=False) if found else None})
        return {"keys": page, "more": False}

    async def lines(self, given: OneQueue) -> View:
        return {"keys": (await _inspect(self._client, given).longest_lines())[:_LONGEST_LINES]}


async def send(client: AsyncClient, given: Sending) -> Receipt:
    body, options = body_and_options(given)
    if given.id is None and given.if_exists == "error" and given.unique_for is None:
        options["id"] = lasting_id()
    return await client.queue(given.queue, Raw).send(body, **options)


async def cancel(client: AsyncClient, given: Cancelling) -> dict[str, Cancelled]:
    if given.born is None and given.state is None:
        outcome = await client.queue(given.queue).cancel(given.id, abort=given.abort)
        absence = "the queue has no pending or running message with this id"
    elif given.born is None or given.state is None:
        raise ValueError("give both born and state, or neither")
    else:
        outcome = await _inspect(client, given).cancel(given.id, given.state, given.born, abort=given.abort)
        absence = f"this message is no longer {given.state}, so nothing was changed"
    if outcome is Cancelled.NOT_FOUND:
        raise HTTPException(404, absence)
    return {"outcome": outcome}


async def reschedule(client: AsyncClient, given: Rescheduling) -> None:
    if given.born is None:
        was_found = await client.queue(given.queue).reschedule(given.id, delay=given.delay, at=given.at)
    else:
        was_found = await _inspect(client, given).reschedule(given.id, given.born, due_micros(given.delay, given.at))
    if not was_found:
        raise HTTPException(404, "the queue has no such pending message")


async def requeue(client: AsyncClient, given: OneDead) -> Receipt:
    if (receipt := await client.queue(given.queue).requeue(given.which())) is None:
        raise HTTPException(404, "the queue has no such dead message")
    return receipt


async def delete(client: AsyncClient, given: OneDead) -> None:
    if not await client.queue(given.queue).delete(given.which()):
        raise HTTPException(404, "the queue has no such dead message")


async def requeue_group(client: AsyncClient, given: OneGroup) -> Counted:
    return await _for_each(client, given, client.queue(given.queue).requeue)


async def delete_group(client: AsyncClient, given: OneGroup) -> Counted:
    return await _for_each(client, given, client.queue(given.queue).delete)


async def _for_each(client: AsyncClient, given: OneGroup, act: Callable[[Message[Any]], Awaitable[object]]) -> Counted:
    through, count = _position(given.through), 0
    members = (await _dead_by_error(_inspect(client, given))).get(given.pattern, [])
    with repeatable(b""):  # a repeat finds fewer members, and those that die again have later births
        for one in members:
            if one.position <= through and one.born <= given.newest:
                count += bool(await act(one.message))
    return Counted(count)


MESSAGE_ACTIONS: dict[str, Callable[[AsyncClient, Any], Awaitable[object]]] = {
    **{f"messages/{act.__name__}": act for act in (send, cancel, reschedule, requeue, delete)},
    "errors/requeue": requeue_group,
    "errors/delete": delete_group,
}
