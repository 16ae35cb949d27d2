"""Schedules as data: the clients make, edit and remove them, and the rules hold their ticks to the promises.

Each schedule has one author, a short life, and missed="all" with overlap="allow", so that every tick is owed. Its body
is its version, which grows with each change.
"""

import asyncio
import itertools
from collections import defaultdict
from datetime import UTC, datetime

from chaos.history import now
from chaos.sharing import result

QUEUE = "scheduled"
INTERVAL = 0.5
CLOCK_ERROR = 0.002


class Author:
    """The activity of one process, and its handler for the ticks of all."""

    def __init__(self, lw, record, epoch):
        self.queue = lw.queue(QUEUE)
        self._record, self._epoch = record, epoch
        self._serials = itertools.count()

    async def tend_one(self, rng):
        """After a call that fails the schedule is left to its end, as that call may still take effect."""
        id, start = f"{self._record.who}/{next(self._serials)}", now() + 0.1
        terms = {"start": start, "end": start + rng.uniform(2, 6)}
        changes = rng.choices(["unchanged", "body", "times"], [2, 3, 1], k=rng.randrange(4))
        version = 0
        for change in ["times", *changes, rng.choice(["unchanged", "pause", "remove"])]:
            version += change != "unchanged"
            if change == "times":
                terms["start"] += INTERVAL / 7
            self._record("recurring", "changing", id, change=change, version=version, **terms)
            await self._change(id, change, version, terms)
            self._record("recurring", "changed", id, change=change, version=version, **terms)
            await asyncio.sleep(rng.uniform(0, 2 * INTERVAL))
        return True

    async def _change(self, id, change, version, terms):
        if change == "remove":
            await result(self.queue.unschedule(id))
        elif change == "pause":
            if found := await result(self.queue.get_schedule(id)):  # a server that forgets may have lost it
                try:
                    await result(found.pause())
                except ValueError:  # or loses it just now
                    self._record("recurring", "vanished", id)
        else:
            bounds = {name: datetime.fromtimestamp(self._epoch + time, UTC) for name, time in terms.items()}
            await result(self.queue.schedule(version, id=id, every=INTERVAL, missed="all", overlap="allow", **bounds))

    def handle(self, message):
        due, sent, claimed = (time.timestamp() - self._epoch for time in (message.due, message.sent, message.started))
        run = {"due": due, "sent": sent, "claimed": claimed, "attempt": message.attempt, "version": message.body}
        self._record("recurring", "scheduled tick", message.schedule_id, **run)
        return 0.1


def unfinished(lw):
    """Returns the schedules while any has more to do. Then it removes them all."""
    queue = lw.queue(QUEUE)
    found = list(queue.schedules())
    stats = queue.stats()
    if stats.schedules_due or stats.pending or stats.running or any(one.next_run for one in found):
        return {one.id: one for one in found}
    for one in found:
        queue.unschedule(one.id)
    return {}


def findings(case, may_run_again):
    """Yields each finding's name, whether a loss that the faults allow explains it, and the evidence."""
    losses = case.losses_of(QUEUE)
    for id, events in case.subjects("recurring"):
        seen = defaultdict(list)
        for event in events:
            seen[event.kind].append(event)
        runs, calls = seen["scheduled tick"], list(zip(seen["changing"], seen["changed"], strict=False))
        for one, other in itertools.combinations(runs, 2):
            if abs(one.due - other.due) < CLOCK_ERROR and (one.attempt == other.attempt or one.sent != other.sent):
                yield "doubled tick", may_run_again(case, losses, one, other), f"{id}: {_run(one)}, {_run(other)}"
        for run in runs:
            if run.at < run.due - CLOCK_ERROR:
                yield "early tick", False, f"{id}: {_run(run)}"
            for asked, done in calls:
                if run.attempt == 1 and run.version < done.version and run.claimed > done.at + CLOCK_ERROR:
                    is_allowed = any(loss.meets(min(asked.at, run.due), done.at) for loss in losses)
                    yield "tick on old terms", is_allowed, f"{id}: {_run(run)}, after {done.change} at {done.at:.4f}"
                    break
        for gone in seen["vanished"]:
            is_allowed = any(loss.meets(seen["changing"][0].at, gone.at) for loss in losses)
            yield "lost schedule", is_allowed, f"{id}: gone at {gone.at:.4f}"
        if calls and len(calls) == len(seen["changing"]):
            for due in _owed(calls):
                if not any(abs(run.due - due) < CLOCK_ERROR for run in runs):
                    is_allowed = any(loss.meets(calls[0][0].at, calls[-1][1].at) for loss in losses)
                    yield "lost tick", is_allowed, f"{id}: none for {due:.4f}"


def _owed(calls):
    """Of a schedule that was left to its end, the ticks since its times last changed. Edits of its body cost none."""
    last = calls[-1][1]
    since = max(done.at for _, done in calls if done.change == "times")
    ticks = itertools.takewhile(lambda due: due < last.end - CLOCK_ERROR, itertools.count(last.start, INTERVAL))
    return [] if last.change in ("pause", "remove") else [due for due in ticks if due > since + CLOCK_ERROR]


def _run(run):
    return f"attempt {run.attempt} of version {run.version} for {run.due:.4f}, on {run.who} from {run.claimed:.4f}"
