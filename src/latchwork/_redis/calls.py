"""Routes a script to its server and sees it through faults: once, for both runtimes."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

from redis.exceptions import AskError, MovedError, NoScriptError

from latchwork._core.script import REPEAT_LIFE, Keys, Script
from latchwork._core.times import clock
from latchwork._redis.confirmation import Confirmation
from latchwork._redis.dialer import pack
from latchwork._redis.faults import Refused, TimedOut, Transient, Unconfirmed, Unsent, diagnose_reply
from latchwork._redis.target import Address
from latchwork._redis.topology.current import Topology
from latchwork._redis.topology.layout import Layout, Server
from latchwork.errors import ConfigError, Unavailable

_T = TypeVar("_T")

_ASKING = pack((b"ASKING",))
# Seconds after its first copy at which a request is last repeated, leaving time for the repeat to arrive.
_LAST_REPEAT = REPEAT_LIFE - 5


class _Retries:
    """Decides whether a request that has failed is tried again, and when."""

    def __init__(self, script: Script, began: float, patience: float | None) -> None:
        self.pause = 0.0
        self._script = script
        self._began = self._tried_at = began
        self._patience = math.inf if patience is None else patience
        self._first_sent_at = math.inf
        self._first_run_by: Server | None = None
        """The first server that may have run the request."""
        self._is_settling = False
        self._failures = 0
        self._fault = ""

    def allow_another(self, fault: Transient, sent_to: Server | None, outage_patience: float) -> bool:
        self._failures, self._fault = self._failures + 1, str(fault)
        timed_out = isinstance(fault, TimedOut)
        if sent_to and not isinstance(fault, Unsent):
            self._first_sent_at = min(self._first_sent_at, self._tried_at)
            if not (self._first_run_by or isinstance(fault, Refused)):
                self._first_run_by = sent_to
            self._is_settling |= isinstance(fault, Unconfirmed) and sent_to.will_settle
            if not self._script.repeat or (timed_out and not self._script.repeat_on_timeout):
                return False
        # The first try often just finds that an idle connection was closed, or that a slot has moved.
        if self._failures == 1 and sent_to and not timed_out and type(fault) is not Unsent:
            return True
        self.pause = random.uniform(0.5, 1) * min(0.25, 0.01 * 2 ** min(self._failures, 5))
        # A failover, or the wait for a replica's excuse, is no outage: it will end.
        return clock() - self._began < min(self._patience, _LAST_REPEAT if self._is_settling else outage_patience)

    def begin_try(self, server: Server) -> None:
        self._tried_at = clock()
        age, first = self._tried_at - self._first_sent_at, self._first_run_by
        # To a new server whose clock is ahead, the first copy looks older. A lease that it has let lapse is only
        # granted anew, but any other change could be made twice.
        if first and first.era != server.era and self._script.durable and not self._script.grants:
            age += max(0, server.time_offset - first.time_offset)
        if age > _LAST_REPEAT:
            raise Unavailable(f"{self._fault}, and it is too late for the server to recognise a repeat")


class BaseRuntime(ABC):
    def __init__(self, topology: Topology, *, replies_later: bool) -> None:
        self._topology = topology
        self.replies_later = replies_later
        """Whether `exchange` returns a future of the reply."""
        self.closed = False
        self.spare_connections = 0

    @abstractmethod
    def exchange(self, server: Server, commands: bytes, count: int, confirmation: Confirmation | None) -> Any:
        """Send `count` commands, and return the last reply, which may be an error, once it is confirmed."""

    @abstractmethod
    async def survey(self) -> Layout: ...

    @abstractmethod
    async def off_loop(self, job: Callable[[], _T]) -> _T:
        """Do something that blocks."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    async def layout(self) -> Layout:
        try:
            return await self.survey()
        except Transient as fault:
            raise Unavailable(str(fault)) from None

    async def call(
        self, script: Script, keys: Keys, args: Sequence[bytes], patience: float | None = None, at_gate: bool = False
    ) -> Any:
        began = clock()
        topology = self._topology
        layout = topology.recent()
        retries: _Retries | None = None
        loaded = True
        importer: Address | None = None
        while True:
            sent_to = None
            try:
                layout = layout or await self.survey()
                server = layout.server_at(importer) if importer else layout.only or layout.server_for(keys[0])
                if layout.slots and not importer and topology.moves.is_unchecked(server, keys[0]):
                    layout = await self.off_loop(partial(topology.check_slot, layout, server, keys[0]))
                    continue
                if server.evicts:
                    _refuse_eviction(server, script)
                if script.durable and topology.replacements.latest:
                    pause = topology.replacements.pause(server.address)
                    if script.grants and pause > 0:
                        await self.sleep(pause)
                        layout = topology.recent()
                        continue
                if retries:
                    retries.begin_try(server)
                declared = keys[:-1] if layout.slots and script.has_gate else keys
                command = pack_call(script, declared, args, loaded)
                confirmation = server.confirmation if script.durable else None
                sent_to = server
                if at_gate:
                    at_gate = False
                    reply = self.exchange(server, pack((b"BLPOP", keys[-1], b"0.2")) + command, 2, confirmation)
                elif importer:
                    reply = self.exchange(server, _ASKING + command, 2, confirmation)
                else:
                    reply = self.exchange(server, command, 1, confirmation)
                if self.replies_later:
                    reply = await reply
                if not isinstance(reply, Exception):
                    if topology.replacements.latest and script.durable and script.repeat:
                        topology.replacements.refuse_late_reply(layout, keys[0])
                    return reply
                if isinstance(reply, NoScriptError) and loaded:
                    loaded = False
                elif isinstance(reply, AskError) and not isinstance(reply, MovedError) and not importer:
                    importer = Address(reply.host if reply.host not in ("", "?") else server.address.host, reply.port)
                else:
                    raise diagnose_reply(reply, server.address)
            except Transient as fault:
                retries = retries or _Retries(script, began, patience)
                if self.closed or not retries.allow_another(fault, sent_to, topology.patience):
                    topology.doubt()
                    raise Unavailable(str(fault)) from None
                await self.sleep(retries.pause)
                layout = importer = None


def _refuse_eviction(server: Server, script: Script) -> None:
    if not script.upkeep and (script.expiring or not server.evicts.startswith("volatile")):
        raise ConfigError(
            f"{server.address} has a memory limit and maxmemory-policy {server.evicts}, so it may evict held locks "
            "and pending messages. Set maxmemory-policy to noeviction, or pass allow_eviction=True"
        )


class _WordStarts(dict[int, bytes]):
    """What goes between two words of a command, by the length of the second."""

    def __missing__(self, length: int) -> bytes:
        start = b"\r\n$%d\r\n" % length
        if length < 4096:
            self[length] = start
        return start


_WORD_STARTS = _WordStarts()


def pack_call(script: Script, keys: Keys, args: Sequence[bytes], is_loaded: bool) -> bytes:
    """What `pack` would make of a script's call, in half the time."""
    if not is_loaded:
        return pack((*script.in_full, b"%d" % len(keys), *keys, *args))
    parts = [_start_of_call(script, len(keys), len(args))]
    for word in keys:
        parts.append(_WORD_STARTS[len(word)])
        parts.append(word)
    for word in args:
        parts.append(_WORD_STARTS[len(word)])
        parts.append(word)
    parts.append(b"\r\n")
    return b"".join(parts)


@lru_cache(maxsize=2048)
def _start_of_call(script: Script, keys: int, args: int) -> bytes:
    words = pack((*script.by_sha, b"%d" % keys)).removeprefix(b"*3").removesuffix(b"\r\n")
    return b"*%d%b" % (3 + keys + args, words)
