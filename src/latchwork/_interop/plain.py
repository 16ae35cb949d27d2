"""Locking a raw key by the rules of the other programs that lock it."""

import itertools
import math
import random
from binascii import crc_hqx
from functools import cache

from latchwork._core.checks import choice, key_bytes
from latchwork._core.runtime import Runtime, drive
from latchwork._core.script import Call, Script
from latchwork._core.times import clock
from latchwork._interop.jdk import jdk_string
from latchwork._locks import store
from latchwork._locks.grants import Grant, Grants, StoredLock
from latchwork._locks.lease import AsyncPlainLease, PlainLease
from latchwork._locks.lock import BaseAsyncLock, BaseBlockingLock
from latchwork._locks.options import Options, patience
from latchwork._locks.waiting import RETRY_AFTER, LongWait
from latchwork._redis.session import Session
from latchwork._redis.topology.replacements import Replacement
from latchwork.errors import Unavailable

_ACQUIRE = Script(__file__, "plain_acquire", expiring=True, grants=True)
_CONFIRM = Script(__file__, "plain_confirm", expiring=True, grants=True)
_RENEW = Script(__file__, "plain_renew", upkeep=True)
_PUT_BACK = Script(__file__, "plain_put_back", durable=False, upkeep=True)
_RELEASE = Script(__file__, "plain_release", repeat=False, upkeep=True)
_UNLOCK = Script(__file__, "plain_unlock", upkeep=True)

_SLOTS = 16384
_POLL = 0.05
_RIVALS_DONE = 0.02
_JDK_MAGIC = jdk_string("")[:5]
_JDK_TIMESTAMP = jdk_string("0" * 13)[:-13]


class PlainKey(StoredLock):
    """`lua/lib/PlainKey.lua` describes what is stored."""

    __slots__ = ("_format", "_is_jdk", "_prefix", "_value")

    def __init__(
        self, prefix: bytes, key: str | bytes, value: str | bytes | None, format: str, options: Options
    ) -> None:
        raw = key_bytes(key, "a lock's key")
        self.name, self.identity = key, raw
        self.options = options
        self.period = options.period
        self.id_suffix = b""
        self._value = None if value is None else key_bytes(value, "value")
        # A service that serialises its keys the JDK's way can read only such values.
        self._is_jdk = raw.startswith(_JDK_MAGIC)
        self._format = b"unique" if value is None else b"given"
        if choice(format, "format", ("owner", "timestamp")) == "timestamp":
            self._format = b"timestamp"
            if value is not None:
                raise ValueError('format="timestamp" takes no value: the value is the time of expiry')
            # A rival's GETSET can shorten our lease to its own, so we must notice soon.
            self.period = min(self.period, 0.25)
        self._prefix = b"%b:{%b}:" % (prefix, _hash_tag(raw))
        self.keys = (raw,) if self._format == b"unique" else (raw, self._prefix + b"plain:" + raw)

    async def acquire(self, grants: Grants, runtime: Runtime, id: bytes, wait: float | None) -> Grant | str:
        give_up_at = math.inf if wait is None else clock() + wait
        long_wait = LongWait(self.name, clock())
        is_waiting = False
        late_grants = 0
        while not grants.session.closed:
            sent_at = clock()
            try:
                request = self._call(_ACQUIRE, id, self.options.first_ttl)
                outcome, *details = await runtime.call(*request, patience(wait))
                if outcome == b"taken over":
                    await runtime.sleep(_RIVALS_DONE)
                    sent_at = clock()
                    outcome, *details = await runtime.call(*self._call(_CONFIRM, id, self.options.first_ttl))
            except Unavailable:
                if not is_waiting or clock() >= give_up_at:
                    raise
                pause = RETRY_AFTER
            else:
                if outcome == b"granted":
                    if grant := grants.keep(self, id, 0, sent_at, late_grants):
                        return grant
                    late_grants += 1
                    continue
                obstacle = _obstacle(*details)
                if sent_at >= give_up_at:
                    return obstacle
                is_waiting = True
                long_wait.note(sent_at, obstacle)
                # The other programs announce no release, so this lock has to poll.
                pause = random.uniform(0.2, 1) * _POLL
            await runtime.sleep(max(0, min(pause, give_up_at - clock())))
        raise store.closed(self.name)

    async def unlock(self, session: Session, runtime: Runtime) -> bool:
        if self._value is None:
            raise ValueError("only a plain lock with a value= can be released without its lease; use lease.release()")
        for grant in list(session.part(Grants).held.values()):
            lock = grant.lock
            if isinstance(lock, PlainKey) and lock.identity == self.identity and lock._value == self._value:
                grant.end()
        return bool(await runtime.call(*self._call(_UNLOCK, session.new_id(), 0)))

    def renewal(self, grant: Grant, ttl: float) -> Call:
        return self._call(_RENEW, grant.id, ttl)

    def put_back(self, grant: Grant, ttl: float, replacement: Replacement) -> Call:
        is_within_pause = grant.grants.recovery.is_within_pause(replacement)
        return self._call(_PUT_BACK, grant.id, ttl, _millis(clock() - grant.since), b"%d" % is_within_pause)

    def release(self, id: bytes, may_be_put_back: bool) -> Call:
        return self._call(_RELEASE, id, 0, b"%d" % may_be_put_back)

    def _call(self, script: Script, id: bytes, ttl: float, *more: bytes) -> Call:
        owner = b"latchwork:%b:%b" % (_millis(self.options.first_ttl), id)
        if self._format == b"timestamp":
            value = _JDK_TIMESTAMP if self._is_jdk else b""
        else:
            value = self._value or (jdk_string(owner.decode()) if self._is_jdk else owner)
        keys = self.keys if script in (_RENEW, _CONFIRM) else (*self.keys, self._prefix + b"finished:" + id)
        return Call(script, keys, (self._format, owner, value, _millis(ttl), *more))


class PlainLock(BaseBlockingLock[PlainLease]):
    """A lock on a raw key that other programs lock too, from `Client.plain_lock`. No queue and no tokens."""

    __slots__ = ()
    _lease_type = PlainLease
    _stored: PlainKey

    def release(self) -> bool:
        """Free the key, from any process, if it holds this lock's `value`. Returns whether it did."""
        return drive(self._stored.unlock(*self._hub.blocking()))


class AsyncPlainLock(BaseAsyncLock[AsyncPlainLease]):
    """A lock on a raw key that other programs lock too, from `AsyncClient.plain_lock`. No queue and no tokens."""

    __slots__ = ()
    _lease_type = AsyncPlainLease
    _stored: PlainKey

    async def release(self) -> bool:
        """Free the key, from any process, if it holds this lock's `value`. Returns whether it did."""
        return await self._stored.unlock(*self._hub.aio())


def _millis(seconds: float) -> bytes:
    return b"%d" % max(1, math.ceil(seconds * 1000))


def _hash_tag(key: bytes) -> bytes:
    """What to put in braces to share a key's Cluster slot."""
    tag, closed, _ = key.partition(b"{")[2].partition(b"}")
    if tag and closed:
        return tag
    return _tag_in_slot(crc_hqx(key, 0) % _SLOTS) if b"}" in key else key


@cache
def _tag_in_slot(slot: int) -> bytes:
    return next(tag for tag in (b"%d" % n for n in itertools.count()) if crc_hqx(tag, 0) % _SLOTS == slot)


def _obstacle(expires_in_ms: int) -> str:
    if expires_in_ms < 0:
        return "which is locked and has no expiry: if its holder is gone, delete the key by hand"
    return f"which is locked for up to {expires_in_ms / 1000:.1f} s more unless its holder renews"
