"""The runtime for threads. None of its coroutines ever suspends."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from latchwork._core.runtime import drive
from latchwork._core.script import Call
from latchwork._redis.calls import BaseRuntime, pack_call
from latchwork._redis.confirmation import Confirmation
from latchwork._redis.faults import Transient
from latchwork._redis.pool import Pool
from latchwork._redis.target import Address
from latchwork._redis.topology.current import Topology
from latchwork._redis.topology.layout import Layout, Server
from latchwork.errors import LatchworkError

_T = TypeVar("_T")


class ThreadSignal:
    def __init__(self) -> None:
        # A bare lock wakes its waiter sooner than an Event does.
        self._unset = threading.Lock()
        self._unset.acquire()

    def set(self) -> None:
        with suppress(RuntimeError):  # already set
            self._unset.release()

    async def wait(self, timeout: float | None) -> bool:
        return self._unset.acquire(timeout=-1 if timeout is None else max(0, timeout))


class BlockingRuntime(BaseRuntime):
    def __init__(self, topology: Topology, pool: Pool) -> None:
        super().__init__(topology, replies_later=False)
        self._pool = pool
        self.spare_connections = pool.max_connections // 4  # most are left to the releases that waiters are waiting for

    def exchange(self, server: Server, commands: bytes, count: int, confirmation: Confirmation | None) -> Any:
        if not confirmation:
            return self._pool.exchange(server.address, server.era, commands, count)[-1]
        commands += confirmation.commands
        replies = self._pool.exchange(server.address, server.era, commands, count + confirmation.count)
        reply = replies[count - 1]
        return reply if isinstance(reply, Exception) else confirmation.fault(replies[count:]) or reply

    async def call_each(self, calls: Sequence[Call]) -> list[Any]:
        replies = self.pipeline(calls, timeout=1)
        return [await self.call(*call) if reply is None else reply for call, reply in zip(calls, replies, strict=True)]

    async def try_each(self, calls: Sequence[Call]) -> list[Any]:
        return self.pipeline(calls, timeout=2)

    async def survey(self) -> Layout:
        return self._topology.survey()

    async def off_loop(self, job: Callable[[], _T]) -> _T:
        return job()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    def signal(self) -> ThreadSignal:
        return ThreadSignal()

    def is_stalled(self) -> bool:
        return False

    def pipeline(self, calls: Sequence[Call], timeout: float) -> list[Any]:
        """Try each call once, all of a server's in one write. A call that failed has None for its reply.

        With a round trip for each, a few busy threads would starve the renewer of the GIL.
        """
        if not calls:
            return []
        timeout = min(5, max(0.5, timeout))  # callers derive it from a lease, which may have any length
        replies: list[Any] = [None] * len(calls)
        groups: dict[Address, list[int]] = defaultdict(list)
        try:
            layout = self._check_slots(self._topology.recent() or self._topology.survey(), calls)
        except Transient:
            return replies
        for position, call in enumerate(calls):
            try:
                server = layout.server_for(call.keys[0])
                if not call.script.grants or self._may_grant(layout, server, call):
                    groups[server.address].append(position)
            except Transient:
                self._topology.doubt()
        for address, positions in groups.items():
            try:
                some = [calls[at] for at in positions]
                answers = self._send_all(layout.server_at(address), some, timeout, has_gates=not layout.slots)
            except Transient:
                self._topology.doubt()
                continue
            for position, answer in zip(positions, answers, strict=True):
                if not isinstance(answer, Exception):
                    replies[position] = answer
                    continue
                with suppress(LatchworkError):  # most likely redirected, which `call` follows
                    replies[position] = drive(self.call(*calls[position], patience=0))
        return replies

    def _check_slots(self, layout: Layout, calls: Sequence[Call]) -> Layout:
        """Even a call that grants nothing may make keys, which must not happen in a slot that is half moved."""
        topology, latest = self._topology, layout
        for server in layout.servers if layout.slots else ():
            keys = [call.keys[0] for call in calls if layout.owner_of(call.keys[0]) is server]
            if unchecked := [key for key in keys if topology.moves.is_unchecked(server, key)]:
                latest = topology.check_slot(latest, server, *unchecked)
        return latest

    def _may_grant(self, layout: Layout, server: Server, call: Call) -> bool:
        """False where `call` would first wait out a pause, check the slot, or refuse the server."""
        return not (
            self._topology.replacements.pause(server.address) > 0
            or (layout.slots and self._topology.moves.is_unchecked(server, call.keys[0]))
            or (server.evicts and (call.script.expiring or not server.evicts.startswith("volatile")))
        )

    def _send_all(self, server: Server, calls: Sequence[Call], timeout: float, *, has_gates: bool) -> list[Any]:
        # Each script goes once in full, which spares a second round trip to a server that has just started.
        commands, loaded = [], set()
        for script, keys, args in calls:
            declared = keys[:-1] if script.has_gate and not has_gates else keys
            commands.append(pack_call(script, declared, args, script in loaded))
            loaded.add(script)
        confirmation = server.confirmation if any(script.durable for script in loaded) else None
        if not confirmation:
            return self._pool.exchange(server.address, server.era, b"".join(commands), len(calls), timeout)
        packed = b"".join(commands) + confirmation.commands
        replies = self._pool.exchange(server.address, server.era, packed, len(calls) + confirmation.count, timeout)
        if fault := confirmation.fault(replies[len(calls) :]):
            raise fault
        return replies[: len(calls)]
