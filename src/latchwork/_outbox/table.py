"""The relay's SQL, the same for both adapters.

Every value in it is a number, a digest or a constant, so it has no parameters and suits any driver.
"""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from latchwork._core.times import MICRO

Execute: TypeAlias = Callable[[str], Awaitable[Sequence[Sequence[Any]]]]
"""Runs one statement, committed unless a test holds a transaction open, and returns its rows."""

NAME = "latchwork_outbox"
DIGEST_SIZE = 16

_MYSQL_NOW = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
NOW = {
    "postgresql": "CAST(EXTRACT(EPOCH FROM CLOCK_TIMESTAMP()) * 1000000 AS BIGINT)",
    "sqlite": "CAST(ROUND((JULIANDAY('now') - 2440587.5) * 86400000) AS INTEGER) * 1000",
    "mysql": _MYSQL_NOW,
    "mariadb": _MYSQL_NOW,
}
"""The database's clock in microseconds since 1970, for each kind that is supported. It moves inside a transaction."""

PAGE = 1000
_PAGE_BYTES = 4 * 1024 * 1024

APPLIED, DUPLICATE, UNREADABLE = b"a", b"d", b"u"
_ERRORS = {
    DUPLICATE: "the queue already had a message with this id",
    UNREADABLE: "the row is damaged, or was written by a later release of latchwork",
}


def digest(*parts: object) -> str:
    """A short name that compares the same under every collation, and is the same on every version of Python."""
    return hashlib.sha256(ascii([str(part or "") for part in parts]).encode()).hexdigest()[:DIGEST_SIZE]


class Row(NamedTuple):
    id: int
    token: int
    source: str
    """Stands for the database, as the row's writer knew it."""
    queue: str
    action: str
    payload: bytes
    created: int
    read_at: int


class Outcome(NamedTuple):
    id: int
    token: int
    kind: bytes


class Counts(NamedTuple):
    waiting: int
    set_aside: int
    lateness: float


class Table:
    """One namespace's rows."""

    def __init__(self, execute: Execute, vendor: str, namespace: str, quoted_name: str = NAME) -> None:
        self._execute = execute
        self._now = NOW[vendor]
        self._name = quoted_name
        self._ours = f"namespace = '{digest(namespace)}'"

    async def first_rows(self) -> list[Row]:
        """Always from the start: a long transaction's rows turn up behind those that have been seen."""
        columns = "id, token, source, queue, action, payload, created"
        first = f"SELECT {columns} FROM {self._name} WHERE {self._ours} AND set_aside = FALSE ORDER BY id LIMIT {PAGE}"
        bytes_before = "SUM(LENGTH(payload)) OVER (ORDER BY id) - LENGTH(payload)"
        sized = f"SELECT {columns}, {bytes_before} AS bytes_before FROM ({first}) AS first_rows"
        found = await self._execute(
            f"SELECT {columns}, {self._now} FROM ({sized}) AS sized WHERE bytes_before < {_PAGE_BYTES} ORDER BY id"
        )
        return list(map(Row._make, found))

    async def settle(self, outcomes: Sequence[Outcome]) -> None:
        """Delete the rows that were applied, and set the others aside. This can be repeated at any later time."""
        for kind, error in _ERRORS.items():
            if failed := [one for one in outcomes if one.kind == kind]:
                # Its queue remembers a duplicate, and with the same token that would set a second try aside too.
                token = "token - 1" if kind == DUPLICATE else "token"
                changes = f"set_aside = TRUE, error = '{error}', token = {token}"
                await self._execute(f"UPDATE {self._name} SET {changes} {_exactly(failed)}")
        # Also if there are none: a replica, whose rows may be out of date, refuses this before any is applied.
        await self._execute(f"DELETE FROM {self._name} {_exactly([one for one in outcomes if one.kind == APPLIED])}")

    async def counts(self) -> Counts:
        [(total, waiting, oldest, now)] = await self._execute(
            "SELECT COUNT(*), COUNT(CASE WHEN NOT set_aside THEN 1 END), MIN(CASE WHEN NOT set_aside THEN created END),"
            f" {self._now} FROM {self._name} WHERE {self._ours}"
        )
        return Counts(waiting, total - waiting, max(0, now - oldest) / MICRO if waiting else 0.0)


def _exactly(rows: Sequence[Outcome]) -> str:
    ids, tokens = ",".join(f"{row.id:d}" for row in rows), ",".join(f"{row.token:d}" for row in rows)
    return f"WHERE id IN ({ids or 'NULL'}) AND token IN ({tokens or 'NULL'})"
