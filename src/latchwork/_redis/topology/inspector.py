"""The questions that every survey asks of a server."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import redis

from latchwork._core.threads import Threads
from latchwork._core.times import MICRO, clock
from latchwork._redis import requirements
from latchwork._redis.confirmation import Attached, ByCount, ByName, Confirmation, read_attached, refused_wait
from latchwork._redis.era import read_era
from latchwork._redis.faults import TimedOut, Transient, Unsent, diagnose
from latchwork._redis.history import History
from latchwork._redis.pool import Pool
from latchwork._redis.target import Address
from latchwork._redis.topology import rule
from latchwork._redis.topology.layout import Server
from latchwork._redis.topology.replicas import Replicas, Watched
from latchwork.errors import ConfigError

_T = TypeVar("_T")

TIMEOUT = 1
"""Seconds that a survey allows for an answer, where there are other servers to turn to."""
# Seconds more for the rest to answer, once enough have.
_STRAGGLING = 0.2
# Seconds between questions to a silent server. Each takes up a thread and a connection until it times out.
_SILENT_INTERVAL = 0.2


class Info(NamedTuple):
    """A server's reply to INFO. All of it is empty if the server does not allow INFO."""

    fields: dict[str, str]
    era: bytes
    attached: Attached
    clock_ahead: float
    time_offset: float


class Inspector:
    def __init__(self, pool: Pool, threads: Threads, replicas: int | None, allow_eviction: bool) -> None:
        self.pool = pool
        self.threads = threads
        self.silent: dict[Address, float] = {}
        """The servers that let their last question time out, and when each may be asked again."""
        self.histories: dict[Address, History] = {}
        """Of the primaries whose replicas have been asked to confirm by name."""
        self._fixed_count = replicas
        self._allow_eviction = allow_eviction
        self._can_wait: set[Address] = set()
        self._replicas: dict[Address, tuple[bytes, Replicas]] = {}

    def info(self, address: Address, timeout: float) -> Info:
        return self.read_info(address, self.pool.ask(address, [["INFO"]], timeout)[0])

    def read_info(self, address: Address, reply: bytes | Exception) -> Info:
        if isinstance(reply, Exception):
            fault = diagnose(reply, address)
            if isinstance(fault, Transient) or "NOAUTH" in str(reply):
                raise fault
            if self._fixed_count is None or not self._allow_eviction:
                raise ConfigError(
                    f"{address} does not allow INFO, so its replicas and eviction policy cannot be checked. "
                    "Allow it (+info), or pass both replicas= and allow_eviction=True"
                )
            reply = b""
        found = dict(line.split(":", 1) for line in reply.decode(errors="replace").splitlines() if ":" in line)
        requirements.check(address, found)
        own_time, now = time.time(), clock()
        its_time = int(found["server_time_usec"]) / MICRO if "server_time_usec" in found else own_time
        return Info(found, read_era(reply), read_attached(reply), its_time - own_time, its_time - now)

    def primary(self, address: Address, info: Info, standing: rule.Standing, watched: Sequence[Watched] = ()) -> Server:
        """Describe a primary, from its own INFO and from what its watchers say of it and of its replicas."""
        if info.fields.get("role") == "slave":
            raise Transient(f"{address} is a replica, and latchwork needs the primary")
        era, known = self._replicas.get(address, (None, Replicas()))
        if era != info.era:
            self._replicas[address] = _, known = info.era, Replicas()
        replicas = known.describe(info.attached, watched, standing.promoted_ago)
        excused = rule.excused(replicas, standing)

        confirmation: Confirmation | None = None
        history = None
        if self._fixed_count:
            confirmation = ByCount(address, self._fixed_count)
        elif self._fixed_count is None and (replicas or standing.promoted_ago < rule.REJOINING):
            required = {replica.name for replica in replicas} - excused
            history = self._history(address, info, is_first_survey=era != info.era)
            confirmation = ByName(address, required, info.attached, known.mute, history, has_excused=bool(excused))
        if not history:
            self.histories.pop(address, None)
        if confirmation and info.fields and address not in self._can_wait:
            self._try_wait(address)
        policy = info.fields.get("maxmemory_policy", "noeviction")
        evicts = policy != "noeviction" and info.fields.get("maxmemory") != "0" and not self._allow_eviction
        return Server(
            address,
            info.fields,
            info.era,
            info.clock_ahead,
            info.time_offset,
            confirmation,
            history,
            copies=1 + sum(replica.is_acknowledging for replica in replicas),
            excused=tuple(sorted(excused)),
            replica_addresses=tuple(one.address for one in watched if not one.report.is_down),
            is_confirming=all(replica.is_acknowledging or replica.name in excused for replica in replicas),
            will_settle=standing.heard_ago < math.inf or standing.promoted_ago < rule.REJOINING,
            evicts=policy if evicts else "",
        )

    def each(
        self, ask: Callable[[Address], _T], addresses: Iterable[Address], enough: int | None = None
    ) -> dict[Address, _T | Exception]:
        """Ask several servers at once, and wait for none that was silent the last time unless its answer is needed.

        With `enough`, that many answers are needed, and the others get only a moment more.
        """
        addresses = list(dict.fromkeys(addresses))
        if len(addresses) == 1:
            try:
                return {addresses[0]: self.ask(ask, addresses[0])}
            except Exception as error:
                return {addresses[0]: error}
        pending = {one: self.threads.attempt(partial(self.ask, ask, one)) for one in addresses if self._take_turn(one)}
        expected = [future for address, future in pending.items() if address not in self.silent]
        if enough:
            for future in futures.as_completed(pending.values()):
                enough -= not isinstance(future.result(), Exception)
                if enough <= 0:
                    break
        futures.wait(expected, None if enough is None else _STRAGGLING)
        answers = {address: future.result() for address, future in pending.items() if future.done()}
        return {one: answers[one] if one in answers else TimedOut(f"{one} did not answer in time") for one in addresses}

    def ask(self, ask: Callable[[Address], _T], address: Address) -> _T:
        """Ask one server, and note whether it was silent."""
        try:
            answer = ask(address)
        except (TimedOut, Unsent):
            self.silent.setdefault(address, 0)
            raise
        self.silent.pop(address, None)
        return answer

    def _history(self, address: Address, info: Info, *, is_first_survey: bool) -> History:
        id, history = info.fields.get("master_replid", ""), self.histories.get(address)
        if not history or history.id != id:
            # Until this survey's layout is in use, changes still go by the last, which may ask nobody to confirm.
            since = -math.inf if is_first_survey else math.inf
            history = self.histories[address] = History(id, info.time_offset, since)
        history.time_offset = info.time_offset
        return history

    def _take_turn(self, address: Address) -> bool:
        """Whether to ask this server now. While calls are failing, one survey follows another without a break."""
        next_turn = self.silent.get(address)
        if next_turn is None:
            return True
        if clock() < next_turn:
            return False
        self.silent[address] = clock() + _SILENT_INTERVAL
        return True

    def _try_wait(self, address: Address) -> None:
        """Refuse a server that has no WAIT before anything is written, so that the refusal leaves nothing behind."""
        with suppress(Transient):
            (reply,) = self.pool.ask(address, [["WAIT", "0", "1"]], TIMEOUT)
            if isinstance(reply, redis.ResponseError):
                raise refused_wait(reply, address)
            self._can_wait.add(address)


def fields(reply: list[Any]) -> dict[str, Any]:
    """Read a flat list of names and values."""
    values = [value.decode(errors="replace") if isinstance(value, bytes) else value for value in reply]
    return dict(zip(values[::2], values[1::2], strict=True))
