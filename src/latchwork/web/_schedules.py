"""The API's requests about a queue's schedules."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw
from starlette.exceptions import HTTPException

from latchwork import AsyncClient, AsyncQueue, AsyncQueueSchedule
from latchwork.web import _views
from latchwork.web._views import View
from latchwork.web._wire import Arguments, body_and_options

_UNKNOWN = "the queue has no schedule with this id"


class OneSchedule(Arguments):
    queue: str
    id: str | int


class Browsing(Arguments):
    queue: str
    tag: str = ""
    after: str = ""
    before: str = ""
    prefix: str = ""
    broken: bool = False
    limit: Annotated[int, Meta(ge=1, le=200)] = 25


class Saving(OneSchedule):
    body: Raw
    cron: str | None = None
    every: float | None = None
    tz: str = "UTC"
    start: datetime | None = None
    end: datetime | None = None
    jitter: float = 0
    overlap: Literal["skip", "allow"] = "skip"
    missed: Literal["latest", "skip", "all"] = "latest"
    key: str | int | None = None
    priority: int = 0
    tag: str | None = None
    expires: float | None = None


class Triggering(OneSchedule):
    due: datetime | None = None


class ScheduleReadings:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    def by_path(self) -> dict[str, Callable[[Any], Awaitable[View]]]:
        return {"schedules": self.schedules, "schedule": self.schedule}

    async def schedules(self, given: Browsing) -> View:
        if given.prefix and (given.tag or given.broken):
            raise ValueError("prefix goes with neither tag nor broken")
        if given.after and given.before:
            raise ValueError("give after or before, not both")
        queue = self._client.queue(given.queue, Raw)
        if given.before:
            page = (await _following(queue, given, given.before, given.limit, reverse=True))[::-1]
        else:
            page = await _following(queue, given, given.after, given.limit)
        if not page:
            return {"schedules": [], "earlier": False, "more": False}
        return {
            "schedules": [_views.schedule(found, whole=False) for found in page],
            "earlier": bool(await _following(queue, given, page[0].id, 1, reverse=True)),
            "more": bool(await _following(queue, given, page[-1].id, 1)),
        }

    async def schedule(self, given: OneSchedule) -> View:
        return _views.schedule(await _find(self._client, given), whole=True)


async def _following(
    queue: AsyncQueue[Raw], given: Browsing, id: str, count: int, *, reverse: bool = False
) -> list[AsyncQueueSchedule[Raw]]:
    """The next schedules that `given` asks for, from beyond an id. Without one, from the first."""
    page = []
    if given.prefix and not id and (exact := await queue.get_schedule(given.prefix)):
        page.append(exact)
    after = id or given.prefix or None
    async for found in queue.schedules(given.tag or None, after=after, broken=given.broken, reverse=reverse):
        if len(page) == count or not found.id.startswith(given.prefix):
            break
        page.append(found)
    return page


async def _find(client: AsyncClient, given: OneSchedule) -> AsyncQueueSchedule[Any]:
    if (found := await client.queue(given.queue, Raw).get_schedule(given.id)) is None:
        raise HTTPException(404, _UNKNOWN)
    return found


async def save(client: AsyncClient, given: Saving) -> View:
    body, options = body_and_options(given)
    await client.queue(given.queue, Raw).schedule(body, **options)
    return _views.schedule(await _find(client, given), whole=False)


async def remove(client: AsyncClient, given: OneSchedule) -> None:
    if not await client.queue(given.queue).unschedule(given.id):
        raise HTTPException(404, _UNKNOWN)


async def pause(client: AsyncClient, given: OneSchedule) -> None:
    await (await _find(client, given)).pause()


async def resume(client: AsyncClient, given: OneSchedule) -> None:
    await (await _find(client, given)).resume()


async def trigger(client: AsyncClient, given: Triggering) -> None:
    await (await _find(client, given)).trigger(given.due)


SCHEDULE_ACTIONS: dict[str, Callable[[AsyncClient, Any], Awaitable[object]]] = {
    f"schedules/{act.__name__}": act for act in (save, remove, pause, resume, trigger)
}
