"""One module per library, each giving the workloads the same few calls.

`locks(url, tuned)` and `async_locks(url, tuned)` return a function from a name to a context manager.
`lock_all(url, tuned)` does the same for a list of names.
`limiter(url, tuned, per_second)` and `async_limiter` return a function that tries for one slot.
`sender(url, tuned)` is an async context manager that yields a `Sender`.
`serve(url, tuned, handle)` runs a worker for ever, which calls `handle(body)` for each message.
Those that take part in the wide drain also accept `concurrency`.
`serve_plain`, `serve_retaining` and `serve_ordered` are its variants; `send_keyed(url, body, keys)` feeds the last.
`serve_in_children(url, bodies, processes, limit)` sends the bodies, and has `children.work` called for each.
`Schedules(url)` saves, lists and serves schedules, and has the sizes that the library can bear.
`DIRECT` names the commands that the library sends only from outside scripts; see `Meter`.
"""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NamedTuple

CONCURRENCY = 100
TTL = 30  # latchwork's default; a lock with no expiry would outlive a dead holder
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "America/Los_Angeles", "Asia/Tokyo", "Asia/Kolkata"]

Body = dict[str, str]


class Sender(NamedTuple):
    """Both calls take the due time in epoch seconds, or `None` for now."""

    send: Callable[[Body, float | None], Awaitable[object]]
    send_many: Callable[[list[Body], float | None], Awaitable[object]] | None = None


def instant(due: float | None) -> datetime | None:
    return None if due is None else datetime.fromtimestamp(due, UTC)
