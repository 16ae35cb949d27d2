"""The runtime for threads. None of its coroutines ever suspends."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from latchwork._core.runtime import drive
from latchwork._core.script import Call
from latchwork._redis.calls import Caller, pack_call
from latchwork._redis.dialer import pack_wait
from latchwork._redis.faults import Passing, check_wait
from latchwork._redis.pool import Pool
from latchwork._redis.target import Address
from latchwork._redis.topology.current import Topology
from latchwork._redis.topology.layout import Layout, Server
from latchwork.errors import LatchworkError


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


class BlockingRuntime(Caller):
    def __init__(self, topology: Topology, pool: Pool) -> None:
        super().__init__(topology)
        self._pool = pool
        # Waiters must leave most connections to the releases that they are waiting for.
        self._spare = pool.size // 4
        self._gated: set[bytes] = set()

    async def exchange(self, address: Address, commands: bytes, count: int, replicas: int) -> Any:
        if not replicas:
            return self._pool.exchange(address, commands, count)[-1]
        *_, reply, confirmed = self._pool.exchange(address, commands + pack_wait(replicas), count + 1)
        if not isinstance(reply, Exception) and (fault := check_wait(confirmed, replicas, address)):
            raise fault
        return reply

    async def call_each(self, calls: Sequence[Call]) -> list[Any]:
        replies = self.pipeline(calls, timeout=1)
        return [await self.call(*call) if reply is None else reply for call, reply in zip(calls, replies, strict=True)]

    def can_gate(self) -> bool:
        return len(self._gated) < self._spare

    async def exchange_gated(self, address: Address, commands: bytes, replicas: int) -> Any:
        try:
            self._gated.add(commands)
            return await super().exchange_gated(address, commands, replicas)
        finally:
            self._gated.discard(commands)

    async def survey(self) -> Layout:
        return self._topology.survey()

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
            layout = self._topology.recent() or self._topology.survey()
        except Passing:
            return replies
        for position, call in enumerate(calls):
            try:
                groups[layout.server_for(call.keys[0]).address].append(position)
            except Passing:
                self._topology.doubt()
        for address, positions in groups.items():
            try:
                answers = self._send_all(layout.server_at(address), [calls[at] for at in positions], timeout)
            except Passing:
                self._topology.doubt()
                continue
            for position, answer in zip(positions, answers, strict=True):
                if not isinstance(answer, Exception):
                    replies[position] = answer
                    continue
                with suppress(LatchworkError):  # most likely redirected, which `call` follows
                    replies[position] = drive(self.call(*calls[position], patience=0))
        return replies

    def _send_all(self, server: Server, calls: Sequence[Call], timeout: float) -> list[Any]:
        # Each script goes once in full, which spares a second round trip to a server that has just started.
        commands, loaded = [], set()
        for script, keys, args in calls:
            commands.append(pack_call(script, keys, args, loaded=script in loaded))
            loaded.add(script)
        replicas = server.replicas if any(script.durable for script in loaded) else 0
        if replicas:
            commands.append(pack_wait(replicas))
        replies = self._pool.exchange(server.address, b"".join(commands), len(commands), timeout)
        if replicas and (fault := check_wait(replies.pop(), replicas, server.address)):
            raise fault
        return replies
