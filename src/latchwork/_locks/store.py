"""The keys of locks, and the scripts' arguments and replies."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from latchwork._core.checks import quoted
from latchwork._core.runtime import Runtime
from latchwork._core.script import Call, Keys, Script
from latchwork._core.times import MICRO, instant
from latchwork._locks.types import Holder, LockStatus, Waiter
from latchwork.errors import Unavailable

ACQUIRE = Script(__file__, "acquire")
RENEW = Script(__file__, "renew", upkeep=True)
RELEASE = Script(__file__, "release", repeat=False, upkeep=True)
STATUS = Script(__file__, "status", durable=False)
NAMES = Script(__file__, "names", durable=False)
REVOKE = Script(__file__, "revoke")

BUCKETS = 128
_SCANS = 16
RENEWED, GONE, REVOKED, LOOK = b"+-r?"

_TERMS = struct.Struct(">QIB")
_QUEUEING = struct.Struct(">QQB")
_RENEWAL = struct.Struct(">cQ")


class Busy(NamedTuple):
    """Why an acquire was not granted."""

    ticket: int
    look_in: int
    """Microseconds until the caller should ask again unprompted, or -1."""
    ahead: int
    holders: int
    who: bytes
    held_for: int

    @property
    def is_final(self) -> bool:
        """False if the script stopped before it had cleared away all of the dead, so that the lock may be free."""
        return self.look_in != 0

    def __str__(self) -> str:
        ahead = f"{self.ahead} waiter{'s' * (self.ahead != 1)} ahead"
        if not self.holders:
            return f"which is passing to a waiter; {ahead}"
        host, pid = _process(self.who)
        others = f" and {self.holders - 1} more" if self.holders > 1 else ""
        return f"held by {quoted(host)[1:-1]} (pid {pid}) for {self.held_for / MICRO:.1f} s{others}; {ahead}"


@lru_cache(maxsize=64)
def buckets(prefix: bytes) -> list[Keys]:
    return [(b"%b:{lock:%d}" % (prefix, n), b"%b:{lock:%d}:order" % (prefix, n)) for n in range(BUCKETS)]


def bucket(prefix: bytes, name: bytes) -> Keys:
    return buckets(prefix)[zlib.crc32(name) % BUCKETS]


def terms(ttl: float, limit: int, shared: bool) -> bytes:
    return _TERMS.pack(int(ttl * MICRO), limit, shared)


def queueing(waiter_ttl: float, ticket: int, *, gated: bool = False) -> bytes:
    return _QUEUEING.pack(int(waiter_ttl * MICRO), ticket, gated)


def renewal(kind: bytes, ttl: float) -> bytes:
    return _RENEWAL.pack(kind, max(0, int(ttl * MICRO)))


def who(host: str, pid: int) -> bytes:
    return f"{pid} {host}".encode(errors="replace")


def refusal(name: bytes, limit: int, reply: list[Any]) -> Busy:
    if reply[0] == b"other limit":
        raise ValueError(
            f"{quoted(name.decode())} is in use with a limit of {reply[1]}, and was asked for with a limit of {limit}; "
            "everyone who uses a name must agree on its limit"
        )
    if reply[0] == b"abandoned":  # only `close` gives up a request whose caller still waits for the reply
        raise closed(name.decode())
    return Busy(*reply[1:])


def closed(name: str | bytes) -> Unavailable:
    return Unavailable(f"the client was closed during the wait for {quoted(name)}")


async def statuses(runtime: Runtime, keys: Keys, names: Sequence[bytes]) -> list[LockStatus]:
    found: list[LockStatus] = []
    while rest := names[len(found) :]:
        found += map(_status, rest, await runtime.call(STATUS, keys, rest))
    return found


async def in_use(runtime: Runtime, prefix: bytes) -> list[LockStatus]:
    found: dict[str, LockStatus] = {}
    scans = [Call(NAMES, keys, [b"0"]) for keys in buckets(prefix)]
    while scans:
        # A few buckets at a time: the server runs a pipeline without a break.
        some, scans = scans[:_SCANS], scans[_SCANS:]
        for scan, (cursor, names) in zip(some, await runtime.call_each(some), strict=True):
            found.update((one.name, one) for one in await statuses(runtime, scan.keys, names))
            if cursor != b"0":
                scans.append(Call(NAMES, scan.keys, [cursor]))
    return [one for _, one in sorted(found.items()) if one.holding or one.waiting]


async def revoke(runtime: Runtime, keys: Keys, name: bytes, token: int) -> bool:
    reply = [b"more", b""]
    while reply[0] == b"more":
        reply = await runtime.call(REVOKE, keys, [name, b"%d" % token, reply[1]])
    return reply[0] == b"revoked"


def _status(name: bytes, reply: list[Any]) -> LockStatus:
    limit, holders, waiters, holding, waiting = reply
    return LockStatus(
        name.decode(),
        limit or 1,
        sorted(_holders(holders), key=lambda holder: holder.token),
        [Waiter(*_process(who), instant(since), bool(shared)) for who, since, _, shared, *_ in waiters],
        holding,
        waiting,
    )


def _holders(replies: list[Any]) -> Iterator[Holder]:
    for who, since, token, shared, revoked, deadline in replies:
        yield Holder(*_process(who), instant(since), token, bool(shared), bool(revoked), instant(deadline))


def _process(who: bytes) -> tuple[str, int]:
    pid, _, host = who.decode().partition(" ")
    return host, int(pid)
