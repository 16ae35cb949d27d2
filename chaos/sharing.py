"""Several locks at once, deadlocks and a shared rate: what a client does with them, and the rules for them.

The parts of a `lock_all` are recorded as leases like any other, so the rules for holders and tokens cover them.
"""

import asyncio
import inspect
import math
from collections import deque
from contextlib import AsyncExitStack

import latchwork
from chaos.history import now

ACTIVITIES = ["several locks", "crossed locks", "limiter"]
RATE, BURST = 8, 4
TO_BREAK_A_DEADLOCK = 5
_TTL = 2
_AFTERMATH = 5
"""For how long after a fault a process may still be reconnecting, or sitting out a pause."""


async def result(value):
    return await value if inspect.isawaitable(value) else value


class Sharing:
    """The steps of the activities. Each returns whether it succeeded."""

    def __init__(self, lw, record):
        self._lw, self._record = lw, record
        self._is_async = isinstance(lw, latchwork.AsyncClient)
        # Release 0.1.0, which one of the controls runs, has none of this.
        self.steps = [self._several, self._crossed, self._limited] if hasattr(lw, "lock_all") else []

    async def _several(self, rng):
        names = [f"account {rng.randrange(8)}" for _ in range(rng.randint(2, 4))] + [f"mutex {rng.randrange(4)}"]
        lock = self._lw.lock_all(names, ttl=_TTL, wait=rng.choice([0, 0.05, 1, 5, None]))
        patience = rng.uniform(0, 0.005) if self._is_async and rng.random() < 0.1 else None
        asked = now()
        async with asyncio.timeout(patience):
            lease = await result(lock.acquire())
        since = now()
        await asyncio.sleep(rng.choice([0.002, 0.002, 0.002, 0.3]))
        until = now()
        terms = {"at": since, "asked": asked, "until": until if lease.held else None, "limit": 1, "shared": False}
        for number, (name, token) in enumerate(lease.tokens.items()):
            self._record("lock", "acquire", name, token=token, same_call=number > 0, **terms)
        await result(lease.release())
        self._record("release", "release")
        return True

    async def _crossed(self, rng):
        """Two of three locks in any order, with no `wait`. Nothing but `Deadlock` can end a tie."""
        held, wanted = rng.sample(["crossed 0", "crossed 1", "crossed 2"], 2)
        async with AsyncExitStack() as blocks:
            enter = blocks.enter_async_context if self._is_async else blocks.enter_context
            await result(enter(self._lw.lock(held, ttl=_TTL)))
            await asyncio.sleep(rng.uniform(0, 1))
            self._record("wait", "waiting", self._record.who, held=held, wanted=wanted)
            ending = "waited"
            try:
                await result(enter(self._lw.lock(wanted, ttl=_TTL)))
            except latchwork.Deadlock:
                ending = "deadlock"
                self._record("setback", "Deadlock", "crossed locks")
            finally:
                self._record("wait", ending, self._record.who)
        return True

    async def _limited(self, rng):
        limiter = self._lw.limiter("api", latchwork.Rate(RATE), burst=BURST, wait=rng.choice([0.1, 2, None]))
        cost, asked = rng.choice([1, 1, 1, BURST]), now()
        if admission := await result(rng.choice([limiter.acquire, limiter.try_acquire])(cost)):
            self._record("slot", "slot", "api", asked=asked, cost=cost)
        return bool(admission)


def rate(case):
    """Each slot lies between its request and its return. A server that forgets also forgets the slots so far."""
    recent = deque(maxlen=300)
    for slot in case.events("slot"):
        recent.appendleft(slot)
        start, total = math.inf, 0
        forgotten = max((loss.until for loss in case.losses if loss.since <= slot.at), default=-math.inf)
        for earlier in recent:
            start, total = min(start, earlier.asked), total + earlier.cost
            if start <= forgotten:
                break
            if total > BURST + RATE * (slot.at - start + 0.01):
                yield "over the rate", f"{total} slots from {start:.4f} to {slot.at:.4f}"
                break


def deadlocks(case):
    """A wait is on record from before it began until after it ended, so every real cycle is among those on record."""
    current, explained = [], set()
    waits = sorted(_waits(case), key=lambda wait: wait.at)
    for wait in waits:
        current = [other for other in current if other.until >= wait.at]
        for cycle in _cycles([wait], current):
            explained.update((one.who, one.at) for one in cycle)
            if _longest_calm(case, wait.at, min(one.until for one in cycle)) > TO_BREAK_A_DEADLOCK:
                yield "unbroken deadlock", "; ".join(map(_describe, cycle))
        current.append(wait)
    for wait in waits:
        if wait.gave_up and (wait.who, wait.at) not in explained:
            yield "false deadlock", _describe(wait)


def _waits(case):
    last = case.last_at("wait", "lock")
    for who, events in case.subjects("wait"):
        for wait in events:
            end = next(events, None)
            wait.until = end.at if end else min(case.death(who) + 1, last)
            wait.gave_up = end and end.kind == "deadlock"
            yield wait


def _cycles(path, others):
    if path[-1].wanted == path[0].held:
        yield path
        return
    for other in others:
        if other.held == path[-1].wanted and all(other.held != one.held for one in path):
            yield from _cycles([*path, other], others)


def _longest_calm(case, start, end):
    longest = 0
    for fault in (fault for fault in case.faults if fault.at < end):
        longest, start = max(longest, fault.at - start), max(start, fault.until + _AFTERMATH)
    return max(longest, end - start)


def _describe(wait):
    return f"{wait.who} held {wait.held} and waited for {wait.wanted} from {wait.at:.4f} to {wait.until:.4f}"
