"""Moves rows to their queues exactly once, however many relays try, and wherever they die or stand still.

For each database a queue remembers the rows that it was last given, under a version that changes with every addition.
A relay names the version that it knew before it read its rows, and whose rows it has deleted. If that is still the
version, none of the rows that it read can have been applied. If not, it is told which rows to delete, and reads again.

A script reaches one queue, and the rows' order holds across queues too. So the requests for several go out together as
a chain: each names the version that the one before it will leave behind, and is refused unless that queue has it.
"""

import asyncio
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from latchwork._core.checks import NAME_LIMIT
from latchwork._core.logs import Log
from latchwork._core.runtime import Runtime
from latchwork._core.script import Keys, Script
from latchwork._core.times import MICRO, clock
from latchwork._messages import store
from latchwork._outbox import changes
from latchwork._outbox.table import APPLIED, UNREADABLE, Outcome, Row, Table
from latchwork._redis.session import Session
from latchwork._registry import store as registry
from latchwork.errors import ConfigError

log = Log("latchwork.outbox")

_RELAY = Script(__file__, "relay")
# As in relay.lua. A row's head: its id and token, when it was made, its age, and the number of its arguments.
_HEAD = struct.Struct(">qqqqB")
_OUTCOME = struct.Struct(">qqc")
_VERSION_SIZE = 8
_UNKNOWN = b"?"
_LONGEST_CHAIN = 50
# Seconds. Between steps the relay renews its turn, which must not lapse however slow the server is.
_LONGEST_STEP = 1


class _Route(NamedTuple):
    source: str
    queue: str


class _Ready(NamedTuple):
    route: _Route
    row: Row
    args: list[bytes]


@dataclass
class _Request:
    route: _Route
    version: bytes
    """That the queue must have."""
    is_adding: bool = False
    """Whether the queue must go on remembering its last rows, as they have not been deleted yet."""
    follows: "_Request | None" = None
    rows: list[_Ready] = field(default_factory=list)
    next_version: bytes = field(default_factory=lambda: os.urandom(_VERSION_SIZE))
    """That the queue has once all of the rows are applied."""


class _Reply(NamedTuple):
    is_listed: int
    version: bytes
    is_accepted: int
    outcomes: list[Outcome]


class Applier:
    """After an error it must be thrown away, as it may know a version whose rows it has not deleted."""

    def __init__(self, table: Table, session: Session, runtime: Runtime, *, may_chain: bool = False) -> None:
        """A chain takes an event loop."""
        self._table = table
        self._session = session
        self._runtime = runtime
        self._longest_chain = _LONGEST_CHAIN if may_chain else 1
        self._versions: dict[_Route, bytes] = {}
        self._read_at = 0.0
        self.has_set_aside = False

    async def step(self) -> bool:
        """Deal with one page of rows, and return whether there were any."""
        rows = await self._table.first_rows()
        if not rows:
            return False
        self._read_at = clock()
        ready, outcomes = [], []
        for row in rows:
            args = changes.arguments(row.action, bytes(row.payload))
            if args and 0 < len(row.queue.encode()) <= NAME_LIMIT:
                ready.append(_Ready(_Route(row.source, row.queue), row, args))
            else:
                outcomes.append(Outcome(row.id, row.token, UNREADABLE))
        if unknown := {one.route for one in ready} - self._versions.keys():
            await self._table.settle(outcomes)
            for route in unknown:
                await self._meet(route)
        else:
            outcomes += await self._apply(ready)
            await self._table.settle(outcomes)
        if failed := [one.id for one in outcomes if one.kind != APPLIED]:
            self.has_set_aside = True
            log.error("set aside %d outbox rows, from id %d on; see their column `error`", len(failed), min(failed))
        return True

    async def _meet(self, route: _Route) -> None:
        """Learn a queue's version, and finish what the last relay may have left half done."""
        reply = await self._send(_Request(route, _UNKNOWN))
        await self._table.settle(reply.outcomes)
        if not reply.is_listed:
            await registry.enlist(self._runtime, self._session.prefix, [route.queue])
            callers = self._session.part(store.Callers)
            await callers.change(self._runtime, store.FLAG, self._keys(route), (b"listed", b"1"))
        self._versions[route] = reply.version

    async def _apply(self, ready: list[_Ready]) -> list[Outcome]:
        """Apply the first rows, or all, and return the outcome of each."""
        outcomes: list[Outcome] = []
        begun: set[_Route] = set()
        while len(outcomes) < len(ready):
            chain = self._chain(ready[len(outcomes) : len(outcomes) + store.BATCH], begun)
            for position, reply in enumerate(await self._send_all(chain)):
                request = chain[position]
                if not (reply and reply.is_accepted):
                    # It may be the repeat of a request that was applied, and then so may those behind it.
                    for doubtful in chain[position:]:
                        self._versions.pop(doubtful.route, None)
                    return outcomes
                self._versions[request.route] = reply.version
                begun.add(request.route)
                outcomes += reply.outcomes
                if reply.version != request.next_version:  # it stopped early, so those behind it are refused
                    break
            if clock() - self._read_at > _LONGEST_STEP:
                break
        return outcomes

    def _chain(self, rows: Sequence[_Ready], begun: set[_Route]) -> list[_Request]:
        """The requests for as many of the first rows as suit one round trip."""
        chain: list[_Request] = []
        planned: dict[_Route, bytes] = {}
        size = 0
        for one in rows:
            route, last = one.route, chain[-1] if chain else None
            if last is None or last.route != route:
                if len(chain) == self._longest_chain:
                    break
                version = planned.get(route, self._versions[route])
                chain.append(_Request(route, version, is_adding=route in begun or route in planned, follows=last))
                planned[route] = chain[-1].next_version
            chain[-1].rows.append(one)
            size += len(one.row.payload)
            if size >= store.BATCH_BYTES:
                break
        return chain

    async def _send_all(self, chain: list[_Request]) -> list[_Reply | None]:
        if len(chain) == 1:
            return [await self._send(chain[0])]
        results = await asyncio.gather(*map(self._send, chain), return_exceptions=True)
        replies: list[_Reply | None] = []
        for request, result in zip(chain, results, strict=True):
            if isinstance(result, ConfigError) and request.follows:
                # A sharded server lets no script see two queues, even where a proxy makes it look like a single one.
                # Any other such error is raised when the request is next sent, alone.
                self._longest_chain = 1
                return [*replies, None]
            if isinstance(result, BaseException):
                raise result
            replies.append(result)
        return replies

    async def _send(self, request: _Request) -> _Reply:
        keys = self._keys(request.route)
        args = [request.route.source.encode(), request.version, request.next_version, b"%d" % request.is_adding]
        if earlier := request.follows:
            _, earlier_records, _ = self._keys(earlier.route)
            keys = (*keys, earlier_records)
            args += [earlier.route.source.encode(), earlier.next_version]
        else:
            args += [b"", b""]
        since_read = int((clock() - self._read_at) * MICRO)
        for _, row, own in request.rows:
            age = max(0, row.read_at - row.created + since_read)
            args += [_HEAD.pack(row.id, row.token, row.created, age, len(own)) + row.action.encode(), *own]
        callers = self._session.part(store.Callers)
        is_listed, version, is_accepted, outcomes = await callers.change(self._runtime, _RELAY, keys, args)
        return _Reply(is_listed, version, is_accepted, list(map(Outcome._make, _OUTCOME.iter_unpack(outcomes))))

    def _keys(self, route: _Route) -> Keys:
        return store.keys(self._session.prefix, route.queue.encode())
