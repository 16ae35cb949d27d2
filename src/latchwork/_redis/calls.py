"""Routes a script to its server and sees it through faults: once, for both runtimes."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from redis.exceptions import AskError, MovedError, NoScriptError

from latchwork._core.script import Keys, Script
from latchwork._core.times import clock
from latchwork._redis.dialer import pack
from latchwork._redis.faults import Passing, TimedOut, Unsent, diagnose
from latchwork._redis.target import Address
from latchwork._redis.topology.current import Topology
from latchwork._redis.topology.layout import Layout, Server
from latchwork.errors import ConfigError, Unavailable

_ASKING = pack((b"ASKING",))
_KEY_COUNTS = [b"%d" % count for count in range(5)]


def pack_call(script: Script, keys: Keys, args: Sequence[bytes], *, loaded: bool) -> bytes:
    if loaded:
        return pack((b"EVALSHA", script.sha, _KEY_COUNTS[len(keys)], *keys, *args))
    return pack((b"EVAL", script.source, _KEY_COUNTS[len(keys)], *keys, *args))


class Caller(ABC):
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self.closed = False

    @abstractmethod
    async def exchange(self, address: Address, commands: bytes, count: int, replicas: int) -> Any:
        """Send `count` commands, and return the last reply, which may be an error, once `replicas` have confirmed."""

    def can_gate(self) -> bool:
        return False

    async def exchange_gated(self, address: Address, commands: bytes, replicas: int) -> Any:
        return await self.exchange(address, commands, 2, replicas)

    @abstractmethod
    async def survey(self) -> Layout: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    async def layout(self) -> Layout:
        try:
            return await self.survey()
        except Passing as fault:
            raise Unavailable(str(fault)) from None

    async def call(
        self, script: Script, keys: Keys, args: Sequence[bytes], patience: float | None = None, gate: bytes = b""
    ) -> Any:
        began = clock()
        layout = self._topology.recent()
        failures = 0
        loaded = True
        importer: Address | None = None
        while True:
            sent = False
            try:
                layout = layout or await self.survey()
                server = layout.server_at(importer) if importer else layout.server_for(keys[0])
                if server.evicts:
                    _refuse_eviction(server, script)
                command = pack_call(script, keys, args, loaded=loaded)
                replicas = server.replicas if script.durable else 0
                sent = True
                if gate:
                    pop, gate = pack((b"BLPOP", gate, b"0.2")), b""
                    reply = await self.exchange_gated(server.address, pop + command, replicas)
                elif importer:
                    reply = await self.exchange(server.address, _ASKING + command, 2, replicas)
                else:
                    reply = await self.exchange(server.address, command, 1, replicas)
                if not isinstance(reply, Exception):
                    return reply
                if isinstance(reply, NoScriptError) and loaded:
                    loaded = False
                elif isinstance(reply, AskError) and not isinstance(reply, MovedError) and not importer:
                    importer = Address(reply.host or server.address.host, reply.port)
                else:
                    raise diagnose(reply, server.address)
            except Passing as fault:
                failures += 1
                limit = self._topology.patience if patience is None else min(patience, self._topology.patience)
                sent, timed_out = sent and not isinstance(fault, Unsent), isinstance(fault, TimedOut)
                # The first try often just finds that an idle connection was closed, or that a slot has moved.
                is_routine = failures == 1 and sent and not timed_out
                is_unsafe = sent and not (script.repeat and (script.repeat_on_timeout or not timed_out))
                if self.closed or is_unsafe or (clock() - began >= limit and not is_routine):
                    self._topology.doubt()
                    raise Unavailable(str(fault)) from None
                if not is_routine:
                    await self.sleep(random.uniform(0.5, 1) * min(0.25, 0.01 * 2 ** min(failures, 5)))
                layout = importer = None


def _refuse_eviction(server: Server, script: Script) -> None:
    if not script.upkeep and (script.expiring or not server.evicts.startswith("volatile")):
        raise ConfigError(
            f"{server.address} has a memory limit and maxmemory-policy {server.evicts}, so it may evict held locks "
            "and pending messages. Set maxmemory-policy to noeviction, or pass allow_eviction=True"
        )
