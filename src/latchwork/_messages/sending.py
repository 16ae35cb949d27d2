"""Sending one message, or any number."""

import struct
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime
from itertools import chain
from typing import Any, TypeAlias

import msgspec

from latchwork._core.checks import Id, choice, count, id_bytes, name_bytes, quoted
from latchwork._core.runtime import Runtime
from latchwork._core.telemetry import telemetry
from latchwork._core.times import MICRO, Duration, delay_micros, instant, instant_micros, seconds
from latchwork._messages import store
from latchwork._messages.bulk import Bulk
from latchwork._messages.core import QueueCore
from latchwork._messages.record import MOST_PRIORITY, Details, encode_labels, encode_tail
from latchwork._messages.types import IfExists, Outgoing, Receipt
from latchwork._redis.session import Session
from latchwork._registry import store as registry
from latchwork.errors import DuplicateMessage, Unavailable

OnStored: TypeAlias = Callable[[list[Receipt]], object]

_OPTIONS = struct.Struct(">cQQq")  # the first letter of if_exists or `_RANDOM_ID`, at, delay, and max_delay or -1
_RANDOM_ID = b"n"
_AT_ONCE = _OPTIONS.pack(_RANDOM_ID, 0, 0, -1)
_IF_EXISTS: tuple[IfExists, ...] = ("error", "keep", "replace")
_PLAIN_TAIL = encode_tail(b"", Details(), b"")  # before the body
_LISTED = b"+"
_decode_dues = msgspec.msgpack.Decoder(list[int]).decode


def due_micros(delay: Duration | None, at: datetime | None) -> tuple[int, int]:
    if delay is not None and at is not None:
        raise ValueError("give a message a delay or an `at`, not both")
    return 0 if at is None else instant_micros(at, "at"), 0 if delay is None else delay_micros(delay)


def labels(
    tag: str | None = None,
    key: Id | None = None,
    priority: int = 0,
    expires: Duration | datetime | None = None,
    unique_for: Duration | None = None,
) -> bytes:
    """Check the options that stay with a message, and return their part of its record."""
    if isinstance(expires, datetime):
        expiry = max(1, instant_micros(expires, "expires"))
    else:
        expiry = 0 if expires is None else -round(seconds(expires, "expires", least=0.001) * MICRO)
    return encode_labels(
        b"" if tag is None else name_bytes(tag, "tag"),
        b"" if key is None else id_bytes(key, "key"),
        count(priority, "priority", least=-MOST_PRIORITY, most=MOST_PRIORITY),
        expiry,
        0 if unique_for is None else round(seconds(unique_for, "unique_for") * MICRO),
    )


def prepare(queue: QueueCore, item: Outgoing[Any], trace: dict[str, str] | None) -> tuple[bytes, bytes, bytes]:
    """Check a message, and return its arguments for the script."""
    options, label = _AT_ONCE, b""
    is_timed = item.delay is not None or item.at is not None or item.max_delay is not None
    if is_timed or item.id is not None or item.if_exists != "error":
        options = _options(item)
    has_limit = item.expires is not None or item.unique_for is not None
    if has_limit or item.tag is not None or item.key is not None or item.priority != 0:
        if item.unique_for is not None and item.id is None:
            raise ValueError("unique_for needs an id, by which to know the earlier message")
        label = labels(item.tag, item.key, item.priority, item.expires, item.unique_for)
    name = store.new_id() if item.id is None else id_bytes(item.id)
    data, kind, notes = queue.codec.encode(item.body)
    if not (label or kind or trace) and notes is None:
        return name, options, _PLAIN_TAIL + data
    return name, options, encode_tail(label, Details(kind, trace or None, notes), data)


def _options(item: Outgoing[Any]) -> bytes:
    if_exists = item.if_exists
    if if_exists != "error":
        if_exists = choice(if_exists, "if_exists", _IF_EXISTS)
    if if_exists != "error" and item.id is None:
        raise ValueError(f'if_exists="{if_exists}" needs an id, by which to know the earlier message')
    if item.max_delay is not None and if_exists != "replace":
        raise ValueError('max_delay applies only with if_exists="replace"')
    cap = -1 if item.max_delay is None else round(seconds(item.max_delay, "max_delay") * MICRO)
    letter = _RANDOM_ID if item.id is None else if_exists[0].encode()
    return _OPTIONS.pack(letter, *due_micros(item.delay, item.at), cap)


async def send(queue: QueueCore, session: Session, runtime: Runtime, item: Outgoing[Any]) -> Receipt:
    if tracing := telemetry():
        with tracing.span("send", queue.attributes()):
            args = prepare(queue, item, tracing.carrier())
            dues = await _store(queue, session, runtime, args)
    else:
        args = prepare(queue, item, None)
        dues = await _store(queue, session, runtime, args)
    if not dues:
        raise _duplicate(queue, args[0])
    return _receipt(args[0], dues[0])


class BulkSend(Bulk):
    """One call of `send_many`."""

    call, single_call, item_kind = "send_many", "send", "bodies"

    def __init__(self, queue: QueueCore, session: Session, runtime: Runtime, on_stored: OnStored | None) -> None:
        super().__init__(queue, session, runtime)
        self._on_stored = on_stored
        self._dues: list[int] = []
        self._trace: dict[str, str] | None = None

    async def send(self, items: Iterable[object] | AsyncIterable[object]) -> int:
        tracing = telemetry()
        with tracing.span("send", self._queue.attributes()) if tracing else nullcontext():
            self._trace = tracing.carrier() if tracing else None
            return await self.store(items)

    def _prepare(self, item: object) -> tuple[bytes, ...]:
        return prepare(self._queue, item if isinstance(item, Outgoing) else Outgoing(item), self._trace)

    async def _store_some(self, batch: list[tuple[bytes, ...]]) -> int:
        self._dues = await _store(self._queue, self._session, self._runtime, list(chain.from_iterable(batch)))
        return len(self._dues)

    def _after_storing(self, batch: list[tuple[bytes, ...]], count: int) -> None:
        if not count:
            raise _duplicate(self._queue, batch[0][0])
        if self._on_stored:
            self._on_stored([_receipt(args[0], due) for args, due in zip(batch, self._dues, strict=False)])


async def _store(queue: QueueCore, session: Session, runtime: Runtime, args: Sequence[bytes]) -> list[int]:
    reply = await queue.change(session, runtime, store.SEND, *args)
    if not reply.startswith(_LISTED):
        await enlist(queue, session, runtime)
    return _decode_dues(reply[1:])


async def enlist(queue: QueueCore, session: Session, runtime: Runtime) -> None:
    with suppress(Unavailable):  # what the caller has stored stands, and the next one tries again
        await registry.enlist(runtime, queue.hub.prefix, [queue.name], patience=0)
        await queue.change(session, runtime, store.FLAG, b"listed", b"1")


def _receipt(id: bytes, due: int) -> Receipt:
    return Receipt(id.decode(), instant(abs(due)), due > 0)


def _duplicate(queue: QueueCore, id: bytes) -> DuplicateMessage:
    return DuplicateMessage(
        f"{quoted(queue.name)} already has a pending or running message with the id {quoted(id.decode())}, "
        'or one that succeeded within its unique_for; pass if_exists="keep" or "replace" if that is expected'
    )
