"""A client process. It locks, sends, cancels, handles and ticks through the public API, and records what it sees.

Each activity is written once, as a coroutine. With the sync client it has a thread and a loop to itself.
"""

import asyncio
import itertools
import logging
import random
import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import time_machine

import latchwork
from chaos import children, keys, schedules, sharing
from chaos.checker import CLAIM_LEASE
from chaos.history import Recorder, now
from chaos.pace import Pace
from chaos.sharing import result
from tests.support.processes import listen, report

NAMESPACE = "chaos"
SHARED_QUEUES = ["red", "green", "blue"]
ACTIVITIES = ["mutex", "readers and writers", "semaphore", "long hold"]
ACTIVITIES += [f"{kind} {n}" for n in (1, 2, 3) for kind in ("many mutexes", "send")]
ACTIVITIES += ["keep", *sharing.ACTIVITIES]
SERVICES = ["handle", "tick"]
_AUTHORS = 2
_LOOK_EVERY = 0.05
_TTL = 2
_KEEPERS = 10
_BURST = 50
_BURSTS_AT_ONCE = {True: 10, False: 2}
_SHARE_OF_BURSTS = {True: 1.6, False: 0.4}  # only an async client has bursts of every kind
_HAS_CHILDREN = hasattr(latchwork, "LongRun")  # a control runs release 0.1.0


@dataclass(frozen=True)
class Role:
    who: str
    own: str
    """The name of a queue and a job that no other live process serves, so its own worker's recovery shows."""
    is_async: bool
    url: str
    routes: dict
    """For each server's port, that of the proxy before it. A replica that joins later has none."""
    replicas: int | None
    rate: float
    burst_rate: float
    seed: str
    folder: Path
    epoch: float
    """The true wall clock, less the monotonic one."""


async def main(role):
    _route(role.routes)
    await Workload(role).obey()


def _route(routes):
    """Translate addresses as a NAT would, so that even those that Sentinel or Cluster announce lead to a proxy."""
    connect = socket.socket.connect
    socket.socket.connect = lambda self, address: connect(self, (address[0], routes.get(address[1], address[1])))


class _LogReader(logging.Handler):
    """Records what only the log tells: that a server forgot, or that a worker survived a bug of its own."""

    def __init__(self, record, epoch):
        super().__init__()
        self._record, self._epoch = record, epoch

    def emit(self, record):
        if record.levelno == logging.ERROR and hasattr(record, "lost_since"):
            since, until = (moment.timestamp() - self._epoch for moment in (record.lost_since, record.lost_until))
            self._record("loss", "reported", since=since, until=until)
        elif record.exc_info and children.is_expected(record):
            self._record("setback", "child killed")
        elif record.exc_info and not isinstance(record.exc_info[1], _MeantToFail | latchwork.Reject | latchwork.Retry):
            self._record("wrong", "unexpected error", self._record.who, evidence=self.format(record))


class _MeantToFail(Exception):
    pass


def _delay(rng):
    """Only a message that is still waiting at a failover can show that the failover lost it."""
    return rng.choice([0, 0, 0.02, rng.uniform(0, 3), rng.uniform(3, 15)])


def _fate(rng):
    return rng.choices(["succeed", "fail once", "reject", "linger"], [94, 3, 1, 2])[0]


class Workload:
    def __init__(self, role):
        self.role = role
        self.record = Recorder(role.folder, role.who)
        log = logging.FileHandler(role.folder / f"{role.who}.log")
        log.addFilter(lambda record: setattr(record, "at", now()) or True)
        log.setFormatter(logging.Formatter("%(at).4f %(message)s"))
        logging.basicConfig(handlers=[log, _LogReader(self.record, role.epoch)])
        kind = latchwork.AsyncClient if role.is_async else latchwork.Client
        self.lw = kind(role.url, namespace=NAMESPACE, replicas=role.replicas)
        self.queues = [self.lw.queue(name) for name in [*SHARED_QUEUES, role.own]]
        self.author = schedules.Author(self.lw, self.record, role.epoch)
        has_keys = hasattr(latchwork, "KeyStatus")  # the control that runs release 0.1.0 has none
        self.keyed = keys.Keyed(self.lw, self.record, role, CLAIM_LEASE) if has_keys else None
        self.serials = itertools.count()
        self.pace, self.burst_pace = Pace(role.rate), Pace(role.burst_rate * _SHARE_OF_BURSTS[role.is_async])
        self.awaited = set()
        self.is_stopping = False

    async def obey(self):
        async with AsyncExitStack() as stack:
            await self._start_worker(stack)
            steps = [self._mutex, self._read_or_write, self._semaphore, self._long_hold]
            steps += [self._many_mutexes, self._send] * 3 + [self._keep]
            steps += sharing.Sharing(self.lw, self.record).steps
            lanes = [self._start(partial(self._repeat, *lane)) for lane in zip(ACTIVITIES, steps, strict=False)]
            lanes += [self._start(partial(self._repeat, "keep", self._keep, n)) for n in range(1, _KEEPERS)]
            if _HAS_CHILDREN:
                lanes.append(self._start(partial(self._repeat, "send to a child", self._send_to_a_child)))
            authors = range(_AUTHORS if hasattr(latchwork, "Recurring") else 0)  # release 0.1.0 has no schedules
            lanes += [self._start(partial(self._repeat, "schedule", self.author.tend_one, n)) for n in authors]
            lanes += [self._start(partial(self._repeat, "keys", self.keyed.send))] if self.keyed else []
            lanes += [self._start(partial(self._repeat_bursts, n)) for n in range(_BURSTS_AT_ONCE[self.role.is_async])]
            report("ready", latchwork.__file__)
            while True:
                match await asyncio.to_thread(listen):
                    case "skew", seconds:
                        time_machine.travel(self.role.epoch + now() + seconds).start()
                        report("skewed", time.time() - self.role.epoch - now())
                    case "witness", make_lock:
                        lanes.append(self._start(partial(self._witness, make_lock)))
                    case "send for later":
                        await self._post(self.queues[0], 30, "succeed")
                        report("sent")
                    case "calm":
                        self.pace.forget_arrears()
                        self.burst_pace.forget_arrears()
                        self.awaited = {*ACTIVITIES, *SERVICES}
                    case "stop":
                        self.is_stopping = True
                        await asyncio.gather(*lanes)
                        report("stopped")
                    case "exit":
                        return

    def _start(self, lane):
        if self.role.is_async:
            return asyncio.create_task(lane())
        return asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(1), lambda: asyncio.run(lane()))

    def _succeeded(self, activity):
        with suppress(KeyError):
            self.awaited.remove(activity)
            self.record("recovery", "recovered", self.role.who, activity=activity)
            if not self.awaited:
                report("recovered")

    async def _repeat(self, activity, step, lane=0):
        rng = random.Random(f"{self.role.seed} {activity} {lane}")
        while not self.is_stopping:
            await self._attempt(activity, step(rng))
            await self.pace.after(2)  # a step is two operations or so

    async def _attempt(self, activity, step):
        try:
            if await step:
                self._succeeded(activity)
        except (latchwork.Unavailable, latchwork.LeaseLost, latchwork.LockTimeout, TimeoutError) as error:
            self.record("setback", type(error).__name__, activity)
        except Exception:
            self.record("wrong", "unexpected error", self.role.who, evidence=traceback.format_exc())

    async def _repeat_bursts(self, lane):
        """Calls that share a write and its confirmation, and messages that are claimed and acknowledged together."""
        rng = random.Random(f"{self.role.seed} burst {lane}")
        while not self.is_stopping:
            queue, delay = rng.choice(self.queues[: len(SHARED_QUEUES)]), _delay(rng)
            if not self.role.is_async:
                steps = [self._send_many(rng, queue, delay)]
            elif rng.random() < 0.6:
                contended = rng.choice([self._mutex, self._read_or_write, self._semaphore])
                steps = [(contended if n < 4 else self._one_of_a_crowd)(rng) for n in range(_BURST)]
            else:
                steps = [self._send_to(rng, queue, delay) for _ in range(_BURST)]
            await asyncio.gather(*(self._attempt("burst", step) for step in steps))
            await self.burst_pace.after(2 * _BURST if self.role.is_async else _BURST)

    def _mutex(self, rng):
        return self._lock(rng, f"mutex {rng.randrange(2)}")

    def _many_mutexes(self, rng):
        return self._lock(rng, f"one of many {rng.randrange(200)}")

    def _one_of_a_crowd(self, rng):
        return self._lock(rng, f"one of many {rng.randrange(5000)}", seconds=0.003)

    def _read_or_write(self, rng):
        return self._lock(rng, f"book {rng.randrange(2)}", shared=rng.random() < 0.7)

    def _semaphore(self, rng):
        return self._lock(rng, "semaphore", limit=2)

    def _long_hold(self, rng):
        """Faults find it held. A short lease is then lost, and a long one must be renewed on the next primary."""
        return self._lock(rng, f"long {rng.randrange(2)}", ttl=rng.choice([1, 1, 8]), seconds=rng.uniform(0.1, 4))

    async def _keep(self, rng):
        """Some leases last through a failover, while others try for them. If the server forgets one, that shows."""
        name = f"kept {rng.randrange(60)}"
        await asyncio.sleep(rng.uniform(0, 0.3))
        asked = now()
        if lease := await result(self.lw.lock(name, ttl=20).try_acquire()):
            await self._hold(lease, name, asked, rng.uniform(1, 14), 1, False, look_every=0.25)
        return bool(lease)

    async def _lock(self, rng, name, *, limit=1, shared=False, ttl=_TTL, seconds=None):
        options = {"ttl": ttl, "wait": rng.choice([0, 0.05, 1, 5, None])}
        lock = self.lw.semaphore(name, limit, **options) if limit > 1 else self.lw.lock(name, shared=shared, **options)
        patience = rng.uniform(0, 0.005) if self.role.is_async and rng.random() < 0.05 else None
        asked = now()
        async with asyncio.timeout(patience):  # cancels some acquires half way
            lease = await result(lock.acquire())
        await self._hold(lease, name, asked, seconds or rng.uniform(0.001, 0.005), limit, shared)
        return True

    async def _witness(self, make_lock):
        """Take a lock for the controls, and keep it to the end."""
        while not self.is_stopping:
            with suppress(latchwork.LatchworkError):
                asked = now()
                if lease := await result(make_lock(self.lw, self.role.url).try_acquire()):
                    await self._hold(lease, "witness", asked, float("inf"), 1, False)
            await asyncio.sleep(_LOOK_EVERY)

    async def _hold(self, lease, name, asked, seconds, limit, shared, look_every=_LOOK_EVERY):
        # `held` never turns true again. So a time read before a true look lies within the lease, however late we are.
        since, kind = now(), "acquire"
        terms = {"at": since, "asked": asked, "token": lease.token, "limit": limit, "shared": shared}
        while True:
            await asyncio.sleep(min(seconds, look_every))
            until = now()
            is_held = lease.held
            self.record("lock", kind, name, until=until if is_held else None, **terms)
            kind = "look"
            if not is_held or until >= since + seconds or self.is_stopping:
                break
        await result(lease.release())
        self.record("release", "release", name)

    def _send(self, rng):
        return self._send_to(rng, rng.choice(self.queues), _delay(rng))

    async def _send_to(self, rng, queue, delay):
        id = await self._post(queue, delay, _fate(rng))
        if rng.random() < 0.25:
            self.record("message", "cancelling", id)
            outcome = await result(queue.cancel(id))
            self.record("message", "cancel", id, outcome=outcome.value)
        return True

    async def _send_many(self, rng, queue, delay):
        ids, asked = [self._announce(queue)[0] for _ in range(_BURST)], now()
        items = [latchwork.Outgoing({"due": asked + delay, "fate": _fate(rng)}, delay=delay, id=id) for id in ids]
        await result(queue.send_many(items))
        for number, id in enumerate(ids):
            self.record("message", "send", id, same_call=number > 0)

    async def _send_to_a_child(self, rng):
        await asyncio.sleep(rng.uniform(0, 1))
        (fate,) = rng.choices(list(children.FATES), children.FATES.values())
        await self._post(self.lw.queue(children.QUEUE), 0, fate)

    def _announce(self, queue):
        id, asked = f"{self.role.who}/{next(self.serials)}", now()
        self.record("message", "sending", id, at=asked, queue=queue.name)
        return id, asked

    async def _post(self, queue, delay, fate):
        id, asked = self._announce(queue)
        await result(queue.send({"due": asked + delay, "fate": fate}, delay=delay, id=id))
        self.record("message", "send", id)
        return id

    async def _start_worker(self, stack):
        for queue in self.queues:
            concurrency = _BURST if queue.name in SHARED_QUEUES else 5
            declare = queue.handler(
                concurrency=concurrency, lease=CLAIM_LEASE, backoff=latchwork.Backoff(first=0.05, cap=1)
            )
            declare(self._runner(partial(self._handle, queue.name)))
        if _HAS_CHILDREN:
            terms = {
                "concurrency": 1,
                "timeout": children.TIMEOUT,
                "lease": CLAIM_LEASE,
                "backoff": latchwork.Backoff(0),
            }
            declare = self.lw.queue(children.QUEUE).handler(process=True, **terms)
            declare(partial(children.handle, self.role.folder, self.role.who))
        self.author.queue.handler(lease=CLAIM_LEASE)(self._runner(self.author.handle))
        self.lw.every(0.2, name="often", overlap="allow", missed="all")(self._runner(self._tick))
        self.lw.every(0.5, name="at most once", at_most_once=True)(self._runner(self._tick))
        self.lw.cron("* * * * * *", name="each second")(self._runner(self._tick))
        self.lw.every(1, name=self.role.own)(self._runner(self._tick))
        enter = stack.enter_async_context if self.role.is_async else stack.enter_context
        await result(enter(self.lw))
        while True:
            with suppress(latchwork.Unavailable):  # a worker does not start during an outage
                return await result(enter(self.lw.running()))
            await asyncio.sleep(0.2)

    def _runner(self, work):
        """A handler or job in this process's style. `work` returns how long the run is to last."""

        def plain(item):
            time.sleep(work(item))

        async def awaited(item):
            await asyncio.sleep(work(item))

        return awaited if self.role.is_async else plain

    def _handle(self, queue, message):
        fate = message.body["fate"]
        done = fate != "reject" and not (fate == "fail once" and message.attempt == 1)
        self.record("message", "handle", message.id, due=message.body["due"], attempt=message.attempt, done=done)
        if queue == self.role.own:
            self._succeeded("handle")
        if not done:
            raise latchwork.Reject if fate == "reject" else _MeantToFail
        return 0.3 if fate == "linger" else 0

    def _tick(self, tick):
        due = tick.due.timestamp()
        details = {"due": due - self.role.epoch, "attempt": tick.attempt, "at_most_once": tick.name == "at most once"}
        self.record("tick", "tick", f"{tick.name} at {due:.3f}", **details)
        if tick.name == self.role.own:
            self._succeeded("tick")
        return 0.3  # long enough for faults to find it running
