"""Locking a raw key by the rules of the other programs that lock it."""

import itertools
import math
import random
import weakref
from binascii import crc_hqx
from collections.abc import Callable
from functools import cache
from typing import Any

from latchwork._core.checks import choice, key_bytes
from latchwork._core.runtime import Runtime
from latchwork._core.script import Call, Script
from latchwork._core.times import Duration, clock
from latchwork._locks import store
from latchwork._locks.grant import Grant
from latchwork._locks.keeper import Keeper
from latchwork._locks.mechanism import Mechanism
from latchwork._locks.waiting import LongWait
from latchwork._redis.session import Session
from latchwork.errors import Unavailable
from latchwork.interop import jdk_string

_ACQUIRE = Script(__file__, "plain_acquire", expiring=True)
_CONFIRM = Script(__file__, "plain_confirm", expiring=True)
_RENEW = Script(__file__, "plain_renew", upkeep=True)
_RELEASE = Script(__file__, "plain_release", repeat=False, upkeep=True)
_UNLOCK = Script(__file__, "plain_unlock", upkeep=True)

_SLOTS = 16384
_POLL = 0.05
_RIVALS_DONE = 0.02
_JDK_MAGIC = jdk_string("")[:5]
_JDK_TIMESTAMP = jdk_string("0" * 13)[:-13]


class _Valued:
    """A session's leases that have a value of the caller's, which `unlock` may end."""

    def __init__(self, session: Session) -> None:
        self.grants: weakref.WeakValueDictionary[tuple[bytes, bytes], Grant] = weakref.WeakValueDictionary()


class Plain(Mechanism):
    __slots__ = ("_format", "_is_jdk", "_prefix", "_value")

    def __init__(
        self,
        prefix: bytes,
        key: str | bytes,
        value: str | bytes | None,
        format: str,
        ttl: Duration,
        wait: Duration | None,
        max_hold: Duration | None,
        on_lost: Callable[[Any], object] | None,
    ) -> None:
        raw = key_bytes(key, "a lock's key")
        super().__init__(ttl, wait, max_hold, on_lost)
        self.name, self.id = key, raw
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

    async def acquire(self, session: Session, runtime: Runtime, wait: float | None) -> Grant | str:
        keeper = session.part(Keeper)
        id = session.new_id()
        give_up_at = math.inf if wait is None else clock() + wait
        lifetime = min(self.ttl, self.max_hold)
        long_wait = LongWait(self.name, clock())
        is_waiting = False
        stale_grants = 0
        try:
            while True:
                sent_at = clock()
                try:
                    reply = await runtime.call(*self._call(_ACQUIRE, id, lifetime), keeper.patience(wait))
                    if reply[0] == b"taken over":
                        await runtime.sleep(_RIVALS_DONE)
                        sent_at = clock()
                        reply = await runtime.call(*self._call(_CONFIRM, id, lifetime))
                except Unavailable:
                    if not is_waiting or clock() >= give_up_at or session.closed:
                        raise
                    continue
                if reply[0] == b"granted":
                    if grant := keeper.keep(self, id, 0, sent_at, stale_grants):
                        if self._value is not None:
                            session.part(_Valued).grants[self.keys[0], self._value] = grant
                        return grant
                    stale_grants += 1
                elif sent_at >= give_up_at:
                    return _obstacle(reply[1])
                else:
                    is_waiting = True
                    long_wait.note(sent_at, _obstacle(reply[1]))
                    # The other programs announce no release, so this lock has to poll.
                    await runtime.sleep(max(0, min(random.uniform(0.2, 1) * _POLL, give_up_at - clock())))
                    if session.closed:
                        raise store.closed(self.name)
        except BaseException as error:
            await keeper.abandon(runtime, self, id, error)
            raise

    async def unlock(self, session: Session, runtime: Runtime) -> bool:
        if self._value is None:
            raise ValueError("only a plain lock with a value= can be released without its lease; use lease.release()")
        if grant := session.part(_Valued).grants.get((self.keys[0], self._value)):
            grant.end()
        return bool(await runtime.call(*self._call(_UNLOCK, session.new_id())))

    def renewal(self, grant: Grant, ttl: float) -> Call:
        return self._call(_RENEW, grant.id, ttl)

    def release(self, id: bytes) -> Call:
        return self._call(_RELEASE, id)

    def _call(self, script: Script, id: bytes, ttl: float = 0) -> Call:
        if self._format == b"timestamp":
            value = _JDK_TIMESTAMP if self._is_jdk else b""
        else:
            value = self._value or (jdk_string(id.decode()) if self._is_jdk else id)
        keys = self.keys if script in (_RENEW, _CONFIRM) else (*self.keys, self._prefix + b"finished:" + id)
        return Call(script, keys, (self._format, id, value, b"%d" % max(1, math.ceil(ttl * 1000))))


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
