"""A queue's keys and scripts, and how a script that must run only once is called."""

import binascii
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote

from latchwork._core.runtime import Runtime
from latchwork._core.script import Keys, Script
from latchwork._core.times import clock
from latchwork._messages.types import State
from latchwork._redis.session import Session

SEND = Script(__file__, "send", repeat_on_timeout=False)
EXCHANGE = Script(__file__, "exchange", upkeep=True)
RENEW = Script(__file__, "renew", upkeep=True)
CANCEL = Script(__file__, "cancel")
RESCHEDULE = Script(__file__, "reschedule")
REQUEUE = Script(__file__, "requeue")
CLEAR = Script(__file__, "clear")
FLAG = Script(__file__, "flag")
DELETE = Script(__file__, "delete")
REPORT = Script(__file__, "report", durable=False, upkeep=True)
KEYS = Script(__file__, "keys", durable=False)
NEXT = Script(__file__, "next", durable=False)
GET = Script(__file__, "get", durable=False)
PAGE = Script(__file__, "page", durable=False)
COUNT = Script(__file__, "count", durable=False)
NAMESAKES = Script(__file__, "namesakes", durable=False)
STATS = Script(__file__, "stats", durable=False)

BATCH = 200
BATCH_BYTES = 256 * 1024
STATES: dict[State, bytes] = {
    "pending": b"p",
    "running": b"r",
    "dead": b"d",
    "done": b"D",
    "expired": b"X",
    "cancelled": b"C",
}

_ALPHANUMERIC = bytes.maketrans(b"+/", b"xy")
_lasting_names: ContextVar[Iterator[bytes] | None] = ContextVar("lasting_names", default=None)


def keys(prefix: bytes, name: bytes) -> Keys:
    """No script assumes more than that these three share a slot, so a queue could come to have several such sets."""
    return keys_at(b"%b:{queue:%b}" % (prefix, quote(name, safe="").encode()))


def keys_at(meta: bytes) -> Keys:
    return meta, meta + b":records", meta + b":index"


def new_id() -> bytes:
    # 89 random bits. One more letter would move each index entry into the allocator's next size.
    return binascii.b2a_base64(os.urandom(12))[:15].translate(_ALPHANUMERIC)


def lasting_id() -> str | None:
    """Inside `repeatable`, an id for a message that is the same at each repeat."""
    names = _lasting_names.get()
    return None if names is None else hashlib.blake2b(next(names), digest_size=8).hexdigest()


def unnumbered(session: Session, *args: bytes) -> tuple[bytes, ...]:
    """The arguments for a script that is harmless to repeat."""
    return session.skew, b"", b"", *args


@contextmanager
def repeatable(request: bytes) -> Iterator[None]:
    """If a block with the same `request` has run within the hour, its changes are answered as then, and not made again.

    The block must ask for the same changes in the same order each time. With an empty `request`, all are new.
    """
    digest = hashlib.blake2b(request, digest_size=12).hexdigest().encode()
    names = (b"!%b:%d" % (digest, step) for step in itertools.count())
    token = _lasting_names.set(names if request else None)
    try:
        yield
    finally:
        _lasting_names.reset(token)


class Caller:
    """A name under which the server keeps a receipt; see request.lua. It has one request out at a time."""

    def __init__(self, session: Session) -> None:
        self.name = session.new_id()
        self._session = session
        self._number = 0
        self._began_at = 0.0

    def begin(self) -> None:
        """What `send` sends from now on is a new request. Until then it is a repeat."""
        self._number += 1
        self._began_at = clock()

    def numbered(self, args: Sequence[bytes]) -> tuple[bytes, ...]:
        return self._session.skew, self.name, b"%d" % self._number, *args

    async def send(
        self, runtime: Runtime, script: Script, keys: Keys, args: Sequence[bytes], patience: float | None = None
    ) -> Any:
        reply = await runtime.call(script, keys, self.numbered(args), patience)
        self._session.losses.receipts.note(keys[0], self.name, self._number, self._began_at)
        return reply


class Callers:
    """A session's callers. They are used again, so receipts grow with concurrency and not with traffic."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._idle: list[Caller] = []

    async def change(
        self, runtime: Runtime, script: Script, keys: Keys, args: Sequence[bytes], patience: float | None = None
    ) -> Any:
        if names := _lasting_names.get():
            return await runtime.call(script, keys, (self._session.skew, next(names), b"1", *args), patience)
        try:
            caller = self._idle.pop()
        except IndexError:
            caller = Caller(self._session)
        try:
            caller.begin()
            return await caller.send(runtime, script, keys, args, patience)
        finally:
            self._idle.append(caller)
