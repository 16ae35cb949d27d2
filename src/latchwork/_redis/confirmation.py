"""The commands that follow a change on its connection, and whether their replies confirm it."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from latchwork._redis.dialer import pack
from latchwork._redis.faults import Transient, Unconfirmed, diagnose
from latchwork._redis.history import History
from latchwork._redis.target import Address
from latchwork.errors import ConfigError

_WAIT_MS = b"1000"
_BRIEF_WAIT_MS = b"250"

_LINK = re.compile(rb"\nslave\d+:ip=([^,]*,port=\d+),state=(\w+)(?:,offset=(\d+),lag=(\d+))?")
_OFFSET = re.compile(rb"\nmaster_repl_offset:(\d+)")
_SYNCS = re.compile(rb"\nsync_(?:full|partial_ok):(\d+)")


class Link(NamedTuple):
    """A replica that is attached to a primary."""

    is_online: bool
    """Its snapshot has been sent. It may still be loading it."""
    offset: int
    """How much it has acknowledged. 0 until it first does."""
    lag: int
    """Whole seconds since it last spoke."""


class Attached(NamedTuple):
    """The replicas in a primary's reply to INFO."""

    links: dict[str, Link]
    syncs: int
    """How often any replica has attached."""


def read_attached(info: bytes) -> Attached:
    links: dict[str, Link] = {}
    for endpoint, state, offset, lag in _LINK.findall(info):
        name = endpoint.replace(b",port=", b":").decode(errors="replace")
        while name in links:  # replicas behind one NAT, or a replica's new connection beside its dead one
            name += "'"
        link = Link(state == b"online", int(offset or 0), int(lag or 0))
        # A tool such as `redis-cli --replica` has no port and acknowledges nothing: it is neither promoted nor counted.
        if link.offset or not endpoint.endswith(b"=0"):
            links[name] = link
    return Attached(links, sum(map(int, _SYNCS.findall(info))))


class Confirmation(Protocol):
    commands: bytes
    count: int
    """Of the commands, and so of their replies."""
    needed: int
    """How many replicas must confirm."""

    def fault(self, replies: Sequence[Any]) -> Exception | None: ...


class ByCount:
    """Any `needed` replicas will do, as the user has asked with `replicas=`."""

    count = 1

    def __init__(self, address: Address, needed: int) -> None:
        self.needed = needed
        self.commands = pack((b"WAIT", b"%d" % needed, _WAIT_MS))
        self._address = address

    def fault(self, replies: Sequence[Any]) -> Exception | None:
        (confirmed,) = replies
        if not isinstance(confirmed, int):
            return refused_wait(confirmed, self._address)
        return Transient(_shortfall(confirmed, self.needed, self._address)) if confirmed < self.needed else None


class ByName:
    """The `required` replicas must confirm, and no others can stand in for them.

    WAIT counts whoever answers. The INFO behind it shows that the count can only have been made up of those, and
    that the reasons for excusing the others still hold.
    """

    count = 2

    def __init__(
        self,
        address: Address,
        required: Collection[str],
        surveyed: Attached,
        mute: set[str],
        history: History,
        *,
        has_excused: bool,
    ) -> None:
        """`mute` is given the names of those that are asked to confirm, and have never yet acknowledged anything."""
        self.needed = len(required)
        self._address = address
        self._required = frozenset(required)
        self._excused_links = {name: link for name, link in surveyed.links.items() if name not in required}
        self._syncs = surveyed.syncs if has_excused else 0
        self._mute = mute
        self._history = history
        # A brief wait where the next survey may well excuse someone.
        is_sound = all((link := surveyed.links.get(name)) and link.offset and link.lag < 2 for name in required)
        wait = pack((b"WAIT", b"%d" % self.needed, _WAIT_MS if is_sound else _BRIEF_WAIT_MS))
        self.commands = wait + pack((b"INFO", b"replication", b"stats") if has_excused else (b"INFO", b"replication"))

    def fault(self, replies: Sequence[Any]) -> Exception | None:
        confirmed, info = replies
        if not isinstance(confirmed, int):
            return refused_wait(confirmed, self._address)
        if isinstance(info, Exception):
            return diagnose(info, self._address)
        links, syncs = read_attached(info)
        if confirmed < self.needed:
            self._mute.update(name for name, link in links.items() if link.is_online and not link.offset)
            return Unconfirmed(_shortfall(confirmed, self.needed, self._address))
        if syncs != self._syncs or self._has_changed(links, confirmed):
            return Unconfirmed(f"the replicas of {self._address} changed while they were confirming a write")
        # Prefer the replicas' offsets: the primary's also covers later writes, which they need not have.
        offsets = [links[name].offset for name in self._required] or map(int, _OFFSET.findall(info))
        self._history.note_confirmed(min(offsets, default=math.inf))
        return None

    def _has_changed(self, links: Mapping[str, Link], confirmed: int) -> bool:
        if links.keys() == self._required and not self._excused_links:
            return False
        if not links.keys() >= self._required | self._excused_links.keys():
            return True
        # Any other that has begun to acknowledge may be among those counted, and may be promoted too.
        before = {name: link.offset for name, link in self._excused_links.items()}
        others = [name for name in links.keys() - self._required if links[name].offset != before.get(name, 0)]
        return confirmed < self.needed + len(others)


def refused_wait(error: Exception, address: Address) -> Exception:
    if isinstance(fault := diagnose(error, address), Transient):
        return fault
    return ConfigError(
        f"{address} does not allow WAIT, so its replicas cannot confirm writes. Allow it, "
        "or pass replicas=0 and accept that a failover can lose the latest writes"
    )


def _shortfall(confirmed: int, needed: int, address: Address) -> str:
    return f"only {confirmed} of the {needed} replicas needed confirmed the write to {address}"
