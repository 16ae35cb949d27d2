"""The rules. Each reads a `History` and yields what it finds wrong, as the rule's name and the evidence.

A process can be frozen between any two lines, so a recorded time is only ever used as the bound that it really is.
"""

import bisect
import itertools
from collections import Counter, defaultdict, deque
from contextlib import closing
from dataclasses import dataclass, field

from chaos.history import History

CLAIM_LEASE = 3
"""The `lease` of the workload's handlers."""
HEARTBEAT = 10 * 2 / 3
"""The shortest silence that can end a worker's heartbeat: it lives for 10 s, and is renewed after a third of that."""
RECONNECTING = 2
"""A shorter pause between two faults may not let a heartbeat through."""
CLOCK_ERROR = 0.002
EXAMPLES = 5


@dataclass
class Verdict:
    faults: Counter = field(default_factory=Counter)
    operations: Counter = field(default_factory=Counter)
    setbacks: Counter = field(default_factory=Counter)
    """What faults are allowed to cause. These show that they were felt."""
    violations: Counter = field(default_factory=Counter)
    examples: dict = field(default_factory=lambda: defaultdict(list))

    def count(self, event):
        if event["topic"] == "fault":
            self.faults[event["kind"]] += 1
        elif event["topic"] == "setback":
            self.setbacks[event["kind"]] += 1
        elif event["kind"] in ("acquire", "release", "send", "cancel", "handle", "tick"):
            self.operations[event["kind"]] += 1
        return event


def check(events):
    verdict = Verdict()
    with closing(History(map(verdict.count, events))) as history:
        for rule in (_holders, _tokens, _messages, _ticks, _recovery, _reported):
            for name, evidence in rule(history):
                verdict.violations[name] += 1
                if verdict.violations[name] <= EXAMPLES:
                    verdict.examples[name].append(evidence)
    return verdict


def _holders(history):
    """A look at a lease says that it was held from `at` to `until`, if `until` is set."""
    for name, looks in history.subjects("lock"):
        holding = {}
        for look in (look for look in looks if look.until is not None):
            holding = {lease: other for lease, other in holding.items() if other.until > look.at}
            lease = look.who, look.asked
            others = [other for key, other in holding.items() if key != lease]
            only_readers = look.shared and all(other.shared for other in others)
            if lease not in holding and len(others) >= look.limit and not only_readers:
                yield "two holders", f"{name}: {_lease(look)} beside {', '.join(map(_lease, others))}"
            holding[lease] = max(look, holding.get(lease, look), key=lambda one: one.until)


def _lease(look):
    return f"{look.who} (token {look.token}, from {look.at:.4f})"


def _tokens(history):
    for name, looks in history.subjects("lock"):
        highest = deque([(float("-inf"), 0)], maxlen=4096)  # by each time
        for grant in (look for look in looks if look.kind == "acquire" and look.token is not None):
            # A sole holder comes after every grant seen so far. Any other only after those seen before it asked.
            is_alone = grant.limit == 1 and not grant.shared and grant.until is not None
            earlier = bisect.bisect(highest, (grant.at if is_alone else grant.asked,))
            if earlier and grant.token <= (floor := highest[earlier - 1][1]):
                yield "token did not grow", f"{name}: {_lease(grant)} after token {floor}"
            highest.append((grant.at, max(grant.token, highest[-1][1])))


def _messages(history):
    for id, events in history.subjects("message"):
        seen = defaultdict(list)
        for event in events:
            seen[event.kind].append(event)
        runs, answer = seen["handle"], next(iter(seen["cancel"]), None)
        # A cancel that met a claim, or got no answer, may have ended the message.
        may_be_cancelled = seen["cancelling"] and not (answer and answer.outcome == "not_found")
        if seen["send"] and not (any(run.done for run in runs) or seen["dead"] or may_be_cancelled):
            yield "lost message", f"{id}, sent at {seen['send'][0].at:.4f}"
        if len({run.attempt for run in runs}) < len(runs):
            yield "doubled claim", f"{id}: {_runs(runs)}"
        for run in runs:
            if run.at < run.due - CLOCK_ERROR:
                yield "early message", f"{id}: {_runs([run])}, due at {run.due:.4f}"
            if answer and _defies(run, answer):
                yield "wrongly cancelled", f"{id}: {answer.outcome} at {answer.at:.4f}, yet {_runs([run])}"


def _defies(run, answer):
    if answer.at >= run.due + CLAIM_LEASE:
        return False  # its claim may have lapsed before the cancel, unknown to its worker
    if answer.outcome == "running":
        return False
    return run.at > answer.at or (run.done and answer.outcome == "removed")


def _runs(runs):
    return ", ".join(f"attempt {run.attempt} on {run.who} at {run.at:.4f}" for run in runs)


def _ticks(history):
    faults = sorted(history.events("fault"), key=lambda fault: fault.at)
    for tick, events in history.subjects("tick"):
        *earlier, last = runs = sorted(events, key=lambda run: run.attempt)
        if any(run.at < run.due - CLOCK_ERROR for run in runs):
            yield "early tick", f"{tick}: {_runs(runs)}, due at {last.due:.4f}"
        is_excused = (
            not last.at_most_once
            and all(one.attempt < other.attempt for one, other in itertools.pairwise(runs))
            and all(_was_gone(run.who, faults, run.due, last.at) for run in earlier)
        )
        if earlier and not is_excused:
            yield "doubled tick", f"{tick}: {_runs(runs)}"


def _was_gone(who, faults, start, end):
    """Whether between these times the process died, or had been cut off for longer than its heartbeat."""
    since = until = float("-inf")
    for fault in faults:
        if fault.subject in (who, "servers") and fault.silences and fault.at <= end:
            if fault.kind == "kill client":
                return True
            if fault.at > until + RECONNECTING:
                since = fault.at
            until = max(until, fault.until)
            if until + RECONNECTING >= start and min(until, end) - since >= HEARTBEAT:
                return True
    return False


def _recovery(history):
    """Once the faults are over, each process must succeed again at all that it does."""
    for who, events in history.subjects("recovery"):
        awaited = set()
        for event in events:
            awaited = set(event.activities) if event.kind == "calm" else awaited - {event.activity}
        if awaited:
            yield "no recovery", f"{who} never again succeeded at {', '.join(sorted(awaited))}"


def _reported(history):
    """What needs no reasoning: leftover keys, a backlog that stays, an error that the API does not promise."""
    for event in history.events("wrong"):
        yield event.kind, f"{event.subject}: {event.evidence}"
