"""A queue's identity, and the operations that look at it or tend it, for both faces."""

import math
from collections.abc import Coroutine, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import msgspec

from latchwork._core.checks import Id, choice, id_bytes, name_bytes
from latchwork._core.runtime import Runtime
from latchwork._core.script import Script
from latchwork._core.times import MICRO, Duration, delay_micros, instant, instant_micros
from latchwork._messages import store
from latchwork._messages.codec import codec
from latchwork._messages.exchange import Rules
from latchwork._messages.record import Record, decode_record
from latchwork._messages.types import Cancelled, Message, QueueStats, Receipt, State
from latchwork._redis.session import Hub, Session
from latchwork._registry import store as registry

_MOST_HORIZONS = 200
# In the order of stats.lua.
_COUNTS = (
    *("pending", "overdue", "running", "dead", "paused", "lateness", "done", "failed", "expired", "halted", "stuck"),
    *("schedules", "schedules_due", "schedules_broken", "abandoned"),
)
_STATES = {letter: state for state, letter in store.STATES.items()}


class _Run(msgspec.Struct):
    """What the server knows of a message's current run, or of its outcome; see runs.lua and outcomes.lua."""

    started: int = 0
    worker: str | None = None
    finished: int = 0
    is_uncounted: bool = False
    """The run that finished it is not among the record's attempts."""
    progress: str | None = None
    result: str | None = None
    error: str | None = None


_decode_run = msgspec.msgpack.Decoder(_Run).decode


class Found(NamedTuple):
    message: Message[Any] | None
    born: int
    is_served: bool
    """Whether the queue has ever had a worker."""
    is_retained: bool


class _HasRules(Protocol):
    rules: Rules


class QueueCore:
    def __init__(self, hub: Hub, name: str, type: Any) -> None:
        encoded = name_bytes(name, "a queue's name")
        self.keys = store.keys(hub.prefix, encoded)
        self.hub = hub
        self.name = encoded.decode()  # a plain str, whatever subclass was given
        self.codec = codec(type)
        self.handlers: Mapping[str, _HasRules] = {}

    def attributes(self) -> dict[str, str]:
        return {"messaging.system": "latchwork", "messaging.destination.name": self.name}

    def change(self, session: Session, runtime: Runtime, script: Script, *args: bytes) -> Coroutine[Any, Any, Any]:
        return session.part(store.Callers).change(runtime, script, self.keys, args)

    @property
    def rules(self) -> Rules | None:
        """Those of this client's handler for the queue, if it has one."""
        handler = self.handlers.get(self.name)
        return handler.rules if handler else None

    def decode(self, record: Record) -> Any:
        if record.damage:
            raise ValueError(record.damage)
        return self.codec.decode(record.body, record.details.kind, record.details.notes)

    def message(
        self, id: str, record: Record, state: State, body: Any, started: datetime | None, worker: str | None
    ) -> Message[Any]:
        due = instant(record.due)
        sent = due if record.born == record.due else instant(record.born)
        message = Message(id, body, due, record.attempts + 1, state, None, None, None, None, sent, started, worker)
        if not record.is_plain:
            _add_details(message, record)
        return message

    def listed(self, id: bytes, state: State, record: Record, packed_run: bytes) -> Message[Any]:
        try:
            body = self.decode(record)
        except ValueError:
            body = record.body
        run = _decode_run(packed_run) if packed_run else _Run()
        message = self.message(
            id.decode(), record, state, body, instant(run.started) if run.started else None, run.worker
        )
        if state not in ("pending", "running") and not run.is_uncounted:
            message.attempt -= 1
        if state == "done":
            message.error, message.error_type, message.error_message = run.error, None, None
        message.finished = instant(run.finished) if run.finished else None
        if run.progress:
            message.progress = msgspec.json.decode(run.progress)
        if run.result:
            message.result = msgspec.json.decode(run.result)
        return message

    async def find(self, session: Session, runtime: Runtime, id: bytes, born: int = 0) -> Found:
        """An id's message. If the one with this birth is dead or finished, that one."""
        is_served, is_retained, *found = await self.read(session, runtime, store.GET, id, b"%d" % born)
        if not found:
            return Found(None, 0, is_served, is_retained)
        record = decode_record(found[1])
        return Found(self.listed(id, _STATES[found[0]], record, found[2]), record.born, is_served, is_retained)

    async def get(self, session: Session, runtime: Runtime, id: Id) -> Message[Any] | None:
        return (await self.find(session, runtime, id_bytes(id))).message

    async def first_due(self, session: Session, runtime: Runtime) -> float:
        """When a worker next has something to do, whatever the queue's rate, in the server's microseconds."""
        time: int = await self.read(session, runtime, store.NEXT)
        return math.inf if time < 0 else time

    async def stats(self, session: Session, runtime: Runtime) -> QueueStats:
        counts = dict(zip(_COUNTS, (await self.read(session, runtime, store.STATS))[0], strict=True))
        paused, lateness = bool(counts.pop("paused")), counts.pop("lateness") / MICRO
        workers = sum(self.name in worker.queues for worker in await registry.workers(runtime, self.hub.prefix))
        return QueueStats(**counts, paused=paused, lateness=lateness, workers=workers)

    async def due_within(self, session: Session, runtime: Runtime, horizons: Sequence[Duration]) -> list[int]:
        if len(horizons) > _MOST_HORIZONS:
            raise ValueError(f"due_within takes at most {_MOST_HORIZONS} horizons, not {len(horizons)}")
        args = [b"%d" % delay_micros(horizon, "a horizon") for horizon in horizons]
        counts: list[int] = (await self.read(session, runtime, store.STATS, *args))[1]
        return counts

    async def cancel(self, session: Session, runtime: Runtime, id: Id, abort: bool) -> Cancelled:
        args = id_bytes(id), b"1" if abort else b"", self.packed_rules()
        return Cancelled((await self.change(session, runtime, store.CANCEL, *args)).decode())

    async def reschedule(self, session: Session, runtime: Runtime, id: Id, due: tuple[int, int]) -> bool:
        return bool(await self.change(session, runtime, store.RESCHEDULE, id_bytes(id), *(b"%d" % n for n in due)))

    async def cancel_all(self, session: Session, runtime: Runtime, tag: str | None, key: Id | None) -> int:
        if (tag is None) == (key is None):
            raise TypeError("cancel_all takes either a tag or a key")
        return await self._clear(session, runtime, "pending", *selection(tag, key))

    async def purge(self, session: Session, runtime: Runtime, state: str) -> int:
        states: tuple[State, ...] = ("pending", "dead")
        return await self._clear(session, runtime, choice(state, "the state to purge", states), b"", b"")

    async def delete(self, session: Session, runtime: Runtime, which: Message[Any] | Id) -> bool:
        return bool(await self.change(session, runtime, store.DELETE, *_dead(which)))

    async def requeue(self, session: Session, runtime: Runtime, which: Message[Any] | Id) -> Receipt | None:
        now, ids = await self.change(session, runtime, store.REQUEUE, *_dead(which), store.new_id(), b"")
        return Receipt(ids[0].decode(), instant(now), True) if ids else None

    async def requeue_all(self, session: Session, runtime: Runtime) -> int:
        total, before = 0, b""
        while True:
            stamp, ids = await self.change(session, runtime, store.REQUEUE, b"", b"", store.new_id(), before)
            if not ids:
                return total
            total, before = total + len(ids), b"%d" % stamp

    async def set_paused(self, session: Session, runtime: Runtime, paused: bool) -> None:
        if paused:  # so that whoever is on call can find it
            await registry.enlist(runtime, self.hub.prefix, [self.name])
        await self.change(session, runtime, store.FLAG, b"paused", b"%d" % paused)

    async def _clear(self, session: Session, runtime: Runtime, state: State, tag: bytes, key: bytes) -> int:
        total, has_more = 0, True
        while has_more:
            args = store.STATES[state], tag, key, self.packed_rules()
            removed, has_more = await self.change(session, runtime, store.CLEAR, *args)
            total += removed
        return total

    async def read(self, session: Session, runtime: Runtime, script: Script, *args: bytes) -> Any:
        return await runtime.call(script, self.keys, store.unnumbered(session, *args))

    def packed_rules(self) -> bytes:
        """For a script to go by if no worker has served the queue yet, as in a test."""
        return msgspec.msgpack.encode(self.rules) if self.rules and self.rules != Rules() else b""


def selection(tag: str | None, key: Id | None) -> tuple[bytes, bytes]:
    return b"" if tag is None else name_bytes(tag, "tag"), b"" if key is None else id_bytes(key, "key")


def _dead(which: Message[Any] | Id) -> tuple[bytes, bytes]:
    """An id, and the time of the first send that tells a message from its namesakes."""
    if isinstance(which, Message):
        return id_bytes(which.id), b"%d" % instant_micros(which.sent, "sent")
    return id_bytes(which), b""


def _add_details(message: Message[Any], record: Record) -> None:
    details = record.details
    message.tag, message.key, message.priority = record.tag, record.key, record.priority
    message.schedule_id = details.schedule
    if record.expires:
        message.expires = instant(record.expires)
    if record.error:
        message.error, message.error_type, message.error_message = (
            record.error,
            details.error_type,
            details.error_message,
        )
    if details.progress:
        message.progress = msgspec.json.decode(details.progress)
    if details.tick:
        message.due = instant(int(details.tick))
    if details.sent:
        message.sent = instant(int(details.sent))
    if details.started and not message.started:
        message.started, message.worker = instant(int(details.started)), details.worker
