"""Keyed messages: what the clients do with them, and the rules for order, per-key limits and expiry."""

import asyncio
import itertools
import time

import latchwork
from chaos.history import now
from chaos.sharing import result

LIMITS = {"ordered": 1, "limited": 2}
"""By queue, how many runs of one key may go on at once."""
_CLOCK_ERROR = 0.002


class Keyed:
    """Each client sends to two ordered keys of its own, and to two limited keys that all share. All handle both."""

    def __init__(self, lw, record, role, lease):
        self._record, self._role = record, role
        self._serials = itertools.count()
        self._queues = {name: lw.queue(name) for name in LIMITS}
        handler = self._handle_async if role.is_async else self._handle
        self._queues["ordered"].handler(lease=lease, ordered=True)(handler)
        self._queues["limited"].handler(lease=lease, per_key=LIMITS["limited"], retain=2)(handler)

    async def send(self, rng):
        """A few at once, so that a line forms."""
        name = rng.choice(list(LIMITS))
        key = f"{self._role.who if name == 'ordered' else 'all'}/{rng.randrange(2)}"
        for _ in range(4):
            serial, expires = next(self._serials), rng.choice([None, None, 0.02, 0.3])
            id, asked = f"{self._role.who}/{serial}", now()
            body = {"queue": name, "fails": rng.random() < 0.1, "seconds": rng.choice([0.005] * 6 + [0.03, 0.2])}
            await result(self._queues[name].send(body, id=id, key=key, expires=expires))
            self._record("key", "queued", f"{name} {key}", id=id, serial=serial, asked=asked, expires=expires)
        return True

    def _handle(self, message):
        since = self._look(message)
        time.sleep(message.body["seconds"])
        self._finish(message, since)

    async def _handle_async(self, message):
        since = self._look(message)
        await asyncio.sleep(message.body["seconds"])
        self._finish(message, since)

    def _finish(self, message, since):
        self._look(message, since)
        if message.body["fails"] and message.attempt == 1:
            raise latchwork.Retry(0.05, counts=True)

    def _look(self, message, since=None):
        """`held` never turns true again, so a time read before a true look lies within the claim."""
        until = now()
        run = {"id": message.id, "token": message.lease.token, "until": until if message.lease.held else None}
        claimed = message.started.timestamp() - self._role.epoch
        self._record("key", "run", f"{message.body['queue']} {message.key}", at=since or until, claimed=claimed, **run)
        return until


def findings(case):
    """Yields each broken rule's name, whether an allowed loss explains it, and the evidence."""
    for line, events in case.subjects("key"):
        queue, events = line.partition(" ")[0], list(events)
        losses = case.losses_of(queue)
        sends = {event.id: event for event in events if event.kind == "queued"}
        looks = [event for event in events if event.kind == "run"]
        held = sorted((look for look in looks if look.until is not None), key=lambda look: (look.at, look.until))
        runs = list({(look.id, look.token): look for look in held}.values())
        rules = [_limit(runs, LIMITS[queue]), _expiry(looks, sends), _none_lost(looks, sends)]
        for name, span, evidence in itertools.chain(*rules, _order(runs, sends) if queue == "ordered" else ()):
            is_allowed = span is not None and any(
                loss.behind_since <= span[1] and loss.until >= span[0] for loss in losses
            )
            yield name, is_allowed, f"{line}: {evidence}"


def _order(runs, sends):
    """A send that got no answer may have arrived at any time, so it is left out."""
    furthest = None
    for run in (run for run in runs if run.id in sends):
        if furthest and sends[run.id].serial < sends[furthest.id].serial:
            yield "out of order", (sends[run.id].asked, run.at), f"{_run(run)} after {_run(furthest)}"
        else:
            furthest = run


def _limit(runs, limit):
    going = []
    for run in runs:
        going = [other for other in going if other.until > run.at]
        if len(going) >= limit:
            span = min(other.claimed for other in going), run.at
            yield "over a key's limit", span, f"{_run(run)} beside {', '.join(map(_run, going))}"
        going.append(run)


def _expiry(looks, sends):
    for look in {(look.id, look.token): look for look in looks}.values():
        if (sent := sends.get(look.id)) and sent.expires and look.claimed > sent.at + sent.expires + _CLOCK_ERROR:
            yield "start after expiry", None, f"{_run(look)} had expired by {sent.at + sent.expires:.4f}"


def _none_lost(looks, sends):
    handled = {look.id for look in looks}
    for sent in sends.values():
        if not sent.expires and sent.id not in handled:
            yield "lost message", (sent.asked, sent.at), f"{sent.id}, sent at {sent.at:.4f}"


def _run(run):
    return f"{run.id} on {run.who} (claimed at {run.claimed:.4f})"
