"""The rules. Each reads the history and yields what it finds wrong, as the rule's name and the evidence.

A process can be frozen between any two lines, so a recorded time is only ever used as the bound that it really is.
"""

import bisect
import itertools
from collections import Counter, defaultdict, deque
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache

from chaos import children, keys, outbox, schedules, sharing
from chaos.history import History
from chaos.losses import FAILURE_TIMEOUT, Shard, allowed_losses

CLAIM_LEASE = 3
"""The `lease` of the workload's handlers."""
LONGEST_RUN = 1
"""By when a run of the workload's handlers and jobs has ended, and said so."""
HEARTBEAT = 10 * 2 / 3
"""The shortest silence that can end a worker's heartbeat: it lives for 10 s, and is renewed after a third of that."""
RECONNECTING = 2
"""A shorter pause between two faults may not let a heartbeat through."""
PAUSE = 2
"""For how long clients grant nothing once they find that their server was replaced."""
NOTICING = 3
"""For how long a process must have run, and reached the next primary, to be expected to report a loss."""
LONGEST_STALL = FAILURE_TIMEOUT + 3 + 2
"""What a replica's fault may cost, and 2 s more for the clients' own faults and pauses."""
CLOCK_ERROR = 0.002
EXAMPLES = 5
_OPERATIONS = {"acquire", "release", "send", "cancel", "handle", "tick"}
_FEATURES = {
    "queued": "keyed send",
    "changed": "change of a schedule",
    "scheduled tick": "tick of a schedule",
    "begin": "run in a child",
    "applied": "outbox row handled",
    "waiting": "wait for a second lock",
    "slot": "limiter's slot",
}


@dataclass
class Verdict:
    faults: Counter = field(default_factory=Counter)
    operations: Counter = field(default_factory=Counter)
    features: Counter = field(default_factory=Counter)
    """How much the other features were used. These do not add to the operations."""
    setbacks: Counter = field(default_factory=Counter)
    """What faults are allowed to cause. These show that they were felt."""
    violations: Counter = field(default_factory=Counter)
    examples: dict = field(default_factory=lambda: defaultdict(list))

    def count(self, event):
        if event["topic"] == "fault":
            self.faults[event["kind"]] += 1
        elif event["topic"] == "setback":
            self.setbacks[event["kind"]] += 1
        elif event["kind"] in _OPERATIONS:
            # One call is one operation, however many locks it takes or messages it sends.
            self.operations[event["kind"]] += not event.get("same_call")
        elif event["kind"] in _FEATURES:
            self.features[_FEATURES[event["kind"]]] += 1
        return event

    def note(self, rule, evidence):
        self.violations[rule] += 1
        if self.violations[rule] <= EXAMPLES:
            self.examples[rule].append(evidence)

    def evidence(self):
        return [f"{rule}: {example}" for rule, examples in self.examples.items() for example in examples]

    def add(self, other):
        for name in ("faults", "operations", "features", "setbacks", "violations"):
            getattr(self, name).update(getattr(other, name))
        for rule, examples in other.examples.items():
            self.examples[rule] += examples


def check(events):
    verdict = Verdict()
    with closing(History(map(verdict.count, events))) as history:
        case = _Case(history)
        for rule in (
            _holders,
            _tokens,
            sharing.deadlocks,
            sharing.rate,
            _messages,
            _keys,
            _ticks,
            _schedules,
            _outbox,
            _stalls,
            _reports,
            _recovery,
            children.survivors,
            _reported,
        ):
            for name, evidence in rule(case):
                if isinstance(name, _Allowed):
                    verdict.setbacks[str(name)] += 1
                else:
                    verdict.note(name, evidence)
    return verdict


class _Allowed(str):
    """The name of what a rule found, when the faults allow it."""


def _finding(name, is_allowed):
    return _Allowed(f"allowed: {name}") if is_allowed else name


class _Case:
    """The history, and the small parts of it that several rules consult."""

    def __init__(self, history):
        self.events, self.subjects, self.last_at = history.events, history.subjects, history.last_at
        self.faults = sorted(history.events("fault"), key=lambda fault: fault.at)
        self._faults_on = defaultdict(list)
        for fault in self.faults:
            self._faults_on[fault.subject].append(fault)
        self.losses = list(allowed_losses(history.events("server")))
        self.losses_of = cache(lambda queue: [loss for loss in self.losses if loss.shard.has_queue(queue)])
        self.whole_at = [fact.at for fact in history.events("server") if fact.kind == "whole"]
        self.reports = [event for event in history.events("loss") if event.kind == "reported"]
        self.first_grants = {}
        for look in history.events("lock"):
            self.first_grants[look.who] = min(look.at, self.first_grants.get(look.who, look.at))

    def silenced(self, who, start, end):
        """For how long between these times a process's own faults kept it from the servers."""
        own = (fault for fault in self._faults_on[who] if fault.silences)
        return sum(max(0, min(fault.until, end) - max(fault.at, start)) for fault in own)

    def death(self, who):
        kills = (fault.at for fault in self._faults_on[who] if fault.kind == "kill client")
        return next(kills, float("inf"))


def _holders(case):
    """A look at a lease says that it was held from `at` to `until`, if `until` is set."""
    for name, looks in case.subjects("lock"):
        last_looks = {}
        for look in (look for look in looks if look.until is not None):
            lease = look.who, look.asked
            last_looks[lease] = max(look, last_looks.get(lease, look), key=lambda one: one.until)
        holding = []
        for lease in last_looks.values():
            holding = [other for other in holding if other.until > lease.at]
            if _conflicts(lease, holding):
                remembered = [other for other in holding if not _may_be_forgotten(case, other, lease)]
                evidence = f"{name}: {_lease(lease)} beside {', '.join(map(_lease, holding))}"
                yield _finding("two holders", not _conflicts(lease, remembered)), evidence
            holding.append(lease)


def _conflicts(lease, others):
    only_readers = lease.shared and all(other.shared for other in others)
    return len(others) >= lease.limit and not only_readers


def _may_be_forgotten(case, earlier, later):
    """Whether a lease may have been unknown to the server that granted a later one.

    A loss is not enough. The clients pause, and meanwhile the holder puts its lease back or is told. So the holder must
    have been out of reach, or else the other process was too new to know of the earlier server, and then only briefly.
    """
    for loss in case.losses:
        if loss.shard.has_lock(earlier.subject) and loss.meets(earlier.asked, earlier.until) and later.at > loss.since:
            pause_began = max(later.asked, loss.until) - PAUSE - 0.5
            was_away = case.silenced(earlier.who, pause_began, later.at) >= PAUSE / 2
            is_newcomer = case.first_grants[later.who] > loss.until - 1
            is_brief = earlier.until - later.at - case.silenced(earlier.who, later.at, earlier.until) <= PAUSE
            if was_away or (is_newcomer and is_brief):
                return True
    return False


def _lease(look):
    return f"{look.who} (token {look.token}, from {look.at:.4f} to {look.until or look.at:.4f})"


def _tokens(case):
    for name, looks in case.subjects("lock"):
        highest = deque([(float("-inf"), 0)], maxlen=4096)  # by each time
        for grant in (look for look in looks if look.kind == "acquire" and look.token is not None):
            # A sole holder comes after every grant seen so far. Any other only after those seen before it asked.
            is_alone = grant.limit == 1 and not grant.shared and grant.until is not None
            earlier = bisect.bisect(highest, (grant.at if is_alone else grant.asked,))
            if earlier and grant.token <= (floor := highest[earlier - 1][1]):
                yield "token did not grow", f"{name}: {_lease(grant)} after token {floor}"
            highest.append((grant.at, max(grant.token, highest[-1][1])))


def _messages(case):
    for id, events in case.subjects("message"):
        seen = defaultdict(list)
        for event in events:
            seen[event.kind].append(event)
        runs, answer = seen["handle"], next(iter(seen["cancel"]), None)
        (asked,) = seen["sending"]
        losses = case.losses_of(asked.queue)
        # A cancel that met a claim, or got no answer, may have ended the message.
        may_be_cancelled = seen["cancelling"] and not (answer and answer.outcome == "not_found")
        if seen["send"] and not (any(run.done for run in runs) or seen["dead"] or may_be_cancelled):
            yield from _lost_message(case, losses, asked, seen["send"][0])
        for one, other in itertools.combinations(runs, 2):
            if one.attempt == other.attempt:
                yield _finding("doubled claim", _may_run_again(case, losses, one, other)), f"{id}: {_runs(runs)}"
        for run in runs:
            if run.at < run.due - CLOCK_ERROR:
                yield "early message", f"{id}: {_runs([run])}, due at {run.due:.4f}"
            if answer and _defies(run, answer):
                # The server forgot the cancel, or else the claim that the cancel should have met.
                spans = [(seen["cancelling"][0].at, answer.at), (run.due, min(run.at, answer.at))]
                is_allowed = any(loss.meets(start, end) for loss in losses for start, end in spans if start <= end)
                evidence = f"{id}: {answer.outcome} at {answer.at:.4f}, yet {_runs([run])}"
                yield _finding("wrongly cancelled", is_allowed), evidence


def _lost_message(case, losses, asked, sent):
    """Even where the loss is allowed, the sender can tell, and so must report a span that has this send in it."""
    evidence = f"{sent.subject}, sent to {asked.queue} from {asked.at:.4f} to {sent.at:.4f}"
    possible = [loss for loss in losses if loss.meets(asked.at, sent.at)]
    yield _finding("lost message", possible), evidence
    # Any of them may have taken it: a dead message can outlive one loss, and go with a later one that takes all.
    if possible and all(_had_time_to_notice(case, sent.who, loss) for loss in possible):
        own = (report for report in case.reports if report.who == sent.who)
        if not any(_overlap((one.since, one.until), (asked.at, sent.at)) for one in own):
            yield "unreported loss", evidence


def _had_time_to_notice(case, who, loss):
    # Until a replica follows the next primary, clients cannot know that it will not be replaced in turn.
    known, death = next((at for at in case.whole_at if at >= loss.replaced), loss.replaced), case.death(who)
    return death - known - case.silenced(who, known, death) > NOTICING


def _overlap(span, other):
    return span[0] <= other[1] + CLOCK_ERROR and span[1] >= other[0] - CLOCK_ERROR


def _may_run_again(case, losses, *runs):
    """Whether the server may have forgotten the earlier run's claim, or its end, before it granted the later one's."""
    first, second = sorted(runs, key=lambda run: run.at)
    ended = first.at + LONGEST_RUN + case.silenced(first.who, first.at, second.at)
    return any(first.due <= loss.until and ended >= loss.behind_since and second.at > loss.since for loss in losses)


def _defies(run, answer):
    if answer.at >= run.due + CLAIM_LEASE:
        return False  # its claim may have lapsed before the cancel, unknown to its worker
    if answer.outcome == "running":
        return False
    return run.at > answer.at or (run.done and answer.outcome == "removed")


def _runs(runs):
    return ", ".join(f"attempt {run.attempt} on {run.who} at {run.at:.4f}" for run in runs)


def _ticks(case):
    for tick, events in case.subjects("tick"):
        *earlier, last = runs = sorted(events, key=lambda run: run.attempt)
        if any(run.at < run.due - CLOCK_ERROR for run in runs):
            yield "early tick", f"{tick}: {_runs(runs)}, due at {last.due:.4f}"
        is_excused = (
            not last.at_most_once
            and all(one.attempt < other.attempt for one, other in itertools.pairwise(runs))
            and all(_was_gone(run.who, case.faults, run.due, last.at) for run in earlier)
        )
        if earlier and not is_excused:
            is_allowed = any(_may_run_again(case, case.losses, *pair) for pair in itertools.pairwise(runs))
            yield _finding("doubled tick", is_allowed), f"{tick}: {_runs(runs)}"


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


def _schedules(case):
    found = schedules.findings(case, _may_run_again)
    return ((_finding(name, is_allowed), evidence) for name, is_allowed, evidence in found)


def _keys(case):
    return ((_finding(name, is_allowed), evidence) for name, is_allowed, evidence in keys.findings(case))


def _outbox(case):
    return ((_finding(name, is_allowed), evidence) for name, is_allowed, evidence in outbox.findings(case))


def _stalls(case):
    """While only replicas are struck, their shard must go on granting locks, but for a short stall."""
    spells = [fact for fact in case.events("server") if fact.kind == "spared"]
    starts, moments = [spell.at for spell in spells], [[spell.at, spell.until] for spell in spells]
    for grant in (look for look in case.events("lock") if look.kind == "acquire"):
        if (latest := bisect.bisect_left(starts, grant.at) - 1) >= 0:  # spells never overlap
            spell = spells[latest]
            if grant.at < spell.until and Shard(spell.slots).has_lock(grant.subject):
                moments[latest].append(grant.at)
    for spell, granted in zip(spells, moments, strict=True):
        for start, end in itertools.pairwise(sorted(granted)):
            if end - start > LONGEST_STALL:
                yield "long stall", f"port {spell.node} granted nothing from {start:.4f} to {end:.4f}"


def _reports(case):
    """A process reports a loss once, and only one that may have happened. The servers then show the last one."""
    told = set()
    for report in case.reports:
        evidence = f"{report.who} at {report.at:.4f}, of {report.since:.4f} to {report.until:.4f}"
        losses = [loss for loss in case.losses if loss.since < report.at and loss.meets(report.since, report.until)]
        # It is of the last loss that was over, or of one still going on: a late report can run into the next loss.
        over = sum(loss.until <= report.at for loss in losses)
        untold = [loss for loss in losses[max(0, over - 1) :] if (report.who, loss.since) not in told]
        if not losses:
            yield "unexplained report", evidence
        elif not untold:
            yield "repeated report", evidence
        else:
            told.add((report.who, untold[0].since))
            yield _Allowed("loss reported"), evidence
    if case.losses and any(since == (last := case.losses[-1]).since for _, since in told):
        for shown in (event for event in case.events("loss") if event.kind == "shown"):
            if not any(last.meets(*span) for span in shown.spans):
                yield "loss not shown", f"{last.since:.4f} to {last.until:.4f} is not among {shown.spans}"


def _recovery(case):
    """Once the faults are over, each process must succeed again at all that it does."""
    for who, events in case.subjects("recovery"):
        awaited = set()
        for event in events:
            awaited = set(event.activities) if event.kind == "calm" else awaited - {event.activity}
        if awaited:
            yield "no recovery", f"{who} never again succeeded at {', '.join(sorted(awaited))}"


def _reported(case):
    """What needs no reasoning: leftover keys, a backlog that stays, an error that the API does not promise."""
    for event in case.events("wrong"):
        yield event.kind, f"{event.subject}: {event.evidence}"
