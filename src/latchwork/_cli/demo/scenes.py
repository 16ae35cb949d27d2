"""What the demo shows. Each scene yields what it observed, and whether that was right."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

from latchwork import Client
from latchwork._cli.demo.actors import ROUNDS, STALLING_ORDER, TTL
from latchwork._cli.demo.cast import Cast

Observations: TypeAlias = Iterator[tuple[bool, str]]

COUNTERS, ORDERS, TICKERS = 4, 20, 3
_PAID_ORDER = "13"
_SLACK = 2  # seconds, for a busy machine


def counter(lw: Client, cast: Cast) -> Observations:
    expected = COUNTERS * ROUNDS
    # Inherited, not named: an interrupt would delete a name before a starting process has opened it.
    with tempfile.TemporaryFile(buffering=0) as file:
        pids = [cast.start("counter", str(file.fileno()), pass_fds=[file.fileno()]) for _ in range(COUNTERS)]
        cast.expect("ready to count", COUNTERS)

        def count(round: int) -> int:
            file.truncate(0)
            cast.cue(*pids)
            cast.expect("counted", round * COUNTERS)
            file.seek(0)
            return int.from_bytes(file.read())

        total = count(1)
        yield total < expected, f"with no lock it reached {total}: {expected - total} updates were lost"
        total = count(2)
        yield total == expected, f"with a lock it reached {total} of {expected}"


def takeover(lw: Client, cast: Cast) -> Observations:
    first = cast.start("holder", "leader")
    cast.expect("holding")
    second = cast.start("holder", "leader")
    cast.until(lambda: lw.lock("leader").status().waiting or cast.heard("holding")[1:], "the second process to wait")
    yield len(cast.heard("holding")) == 1, f"process {first} held the lock, and {second} waited"
    killed_at = time.time()
    cast.kill(first)
    old, new = cast.expect("holding", 2)
    gap = new["at"] - killed_at
    yield 0 < gap < TTL + _SLACK, f"after kill -9 of {first}, {second} had it in {gap:.1f} s (ttl {TTL} s)"
    yield new["token"] > old["token"], f"the fencing token went from {old['token']} to {new['token']}"
    cast.kill(second)


def orders(lw: Client, cast: Cast) -> Observations:
    workers = [cast.start("closer") for _ in range(2)]
    cast.expect("ready to close", len(workers))
    unpaid = lw.queue("unpaid")
    for number in range(1, ORDERS + 1):
        unpaid.send({"order": number}, id=number, delay=0.5 + number / ORDERS)
        if str(number) == _PAID_ORDER:
            was_cancelled = bool(unpaid.cancel(number))
    victim = cast.expect("stalled")[0]["pid"]
    cast.kill(victim)
    wanted = {str(number) for number in range(1, ORDERS + 1)} - {_PAID_ORDER}
    cast.until(lambda: wanted <= {one["id"] for one in cast.heard("closed")}, "every unpaid order to be closed")
    cast.until(lambda: not (stats := unpaid.stats()).pending and not stats.running, "the queue to empty")
    cast.kill(*workers)

    closed = {one["id"]: one["pid"] for one in cast.heard("closed")}
    late = [one["late"] for one in cast.heard("closing") if one["attempt"] == 1]
    is_on_time = min(late) >= 0 and max(late) < _SLACK
    yield is_on_time, f"handlers started {min(late) * 1000:.0f} to {max(late) * 1000:.0f} ms after the due time"
    was_spared = was_cancelled and _PAID_ORDER not in closed
    yield was_spared, f"order {_PAID_ORDER} was paid and cancelled, and {'never' if was_spared else 'yet'} closed"
    heir = closed[STALLING_ORDER]
    yield heir != victim, f"worker {victim} was killed during order {STALLING_ORDER}, and {heir} closed it"
    yield closed.keys() == wanted, f"{len(closed)} orders were closed, of {len(wanted)} unpaid"


def ticks(lw: Client, cast: Cast) -> Observations:
    """The tickers have been running beside the other scenes."""
    cast.expect("ready to tick", TICKERS)
    cast.expect("tick", 5)
    # A second more, so that a double of the last tick has had time to show.
    heard = cast.heard("tick")
    last = max(one["due"] for one in heard)
    cast.until(lambda: cast.heard("tick")[-1]["due"] > last, "one more tick")
    heard = [one for one in cast.heard("tick") if one["due"] <= last]
    runs = Counter(one["due"] for one in heard)
    due = round(last - min(runs)) + 1
    twice, early = len(heard) - len(runs), sum(one["at"] < one["due"] for one in heard)
    yield len(runs) == due, f"{due} ticks fell due, and {len(runs)} ran"
    yield not twice and not early, f"{twice} ran twice, and {early} ran early"
