"""Which losses the checker allows, what it demands in return, and the near misses that it does not allow.

The primary is node 1 and its replica node 2. The message is sent at 9, and the failure timeout is 2 s.
"""

import pytest
from redis.crc import key_slot

from chaos.checker import check
from tests.chaos.events import SENDING, SENT, cancelled, event, fault, handled, held, message, tick


def fact(kind, at, node=None, **details):
    return event("server", kind, "", at, "run", node=node, **details)


def away(at, how="cut", node=2):
    return fact("away", at, node, how=how)


def isolated(at, how="down"):
    return fact("isolated", at, 1, how=how)


def promoted(at=15, slots=None):
    return fact("promoted", at, 2, replaces=1, slots=slots)


def restarted(kept, killed=11, *, node=1, slots=None):
    return fact("restarted", killed + 1, node, kept=kept, killed=killed, is_primary=node == 1, slots=slots)


def reported(who="a", since=8, until=11, at=16):
    return event("loss", "reported", "", at, who, since=since, until=until)


def shown(*spans):
    return event("loss", "shown", "", 60, "run", spans=spans)


def spared(slots=None):
    return fact("spared", 20, 1, until=30, slots=slots)


def only(tag):
    slot = key_slot(tag.encode())
    return [(slot, slot + 1)]


def violations(*events):
    return check([SENDING, *events]).violations


FORGETS = restarted(kept=8)
ALLOWED = {
    "a restart from an earlier snapshot": [FORGETS],
    "a restart of the queue's shard": [restarted(8, slots=only("queue:red"))],
    "a replica that was cut off": [away(5), isolated(11), promoted()],
    "a replica that was down": [away(5, "down"), isolated(11), promoted()],
    "a replica in its first sync": [away(8.8, "first sync"), isolated(11), promoted()],
    "a replica back from a snapshot": [away(10, "down"), isolated(11), restarted(8, node=2), promoted()],
    "a planned failover to an excused replica": [away(5), promoted()],
    "a primary that is cut off, and not yet suspected": [away(5), isolated(8, "cut"), promoted()],
}
NOT_ALLOWED = {
    "a crash": [isolated(11), promoted()],
    "a planned failover": [promoted()],
    "a partition": [isolated(8, "cut"), promoted()],
    "a replica cut off with the partition": [isolated(7, "cut"), away(7), promoted()],
    "a replica cut off too briefly to be excused": [away(8.5), isolated(11), promoted()],
    "a replica cut off after the send": [away(9.5, "first sync"), isolated(11), promoted()],
    "another replica cut off": [away(5, node=3), isolated(11), promoted()],
    "an excused replica that is never promoted": [away(5), fact("whole", 15)],
    "an excused replica that caught up": [away(5), fact("whole", 10), isolated(11), promoted()],
    "a primary that had long lost its majority": [away(1), isolated(3, "cut"), promoted()],
    "a send to the next primary": [away(1), isolated(5), promoted()],
    "a restart from a later snapshot": [restarted(kept=9.5)],
    "a restart before the send": [restarted(kept=1, killed=5)],
    "a restart of a replica": [restarted(8, node=2)],
    "a restart of another shard": [restarted(8, slots=only("queue:blue"))],
}


@pytest.mark.parametrize("case", ALLOWED)
def test_allowed_loss_passes_only_if_it_is_reported(case):
    assert not violations(SENT, *ALLOWED[case], reported())
    assert violations(SENT, *ALLOWED[case]) == {"unreported loss": 1}


def test_sender_need_not_report_a_loss_that_may_have_come_after_its_death():
    rejected, forgets_all = handled(20, done=False), restarted(kept=0, killed=50)
    history = [SENT, FORGETS, rejected, forgets_all]
    assert not violations(*history, fault("kill client", "a", 30, 31))
    assert violations(*history, fault("kill client", "a", 90, 91)) == {"unreported loss": 1}


@pytest.mark.parametrize("case", NOT_ALLOWED)
def test_any_other_loss_fails_though_it_is_reported(case):
    assert violations(SENT, *NOT_ALLOWED[case], reported())["lost message"] == 1


KNEW_THE_SERVER = held("b", 1, 2, name="y")
DOUBLED = [held("a", 9, 20), held("b", 15, 21), KNEW_THE_SERVER]

WRONG = {
    "unreported loss": {
        "only another process told": [SENT, FORGETS, reported("b")],
        "a span without the send": [SENT, FORGETS, reported(since=9.5)],
        "killed long after": [SENT, FORGETS, fault("kill client", "a", 30, 31)],
    },
    "unexplained report": {
        "no fault": [reported()],
        "a crash": [isolated(11), promoted(), reported()],
        "another time": [FORGETS, reported(since=1, until=2)],
    },
    "repeated report": {"twice": [FORGETS, reported(), reported(at=17)]},
    "loss not shown": {
        "nothing": [FORGETS, reported(), shown()],
        "an older one": [FORGETS, reported(), shown((1, 2))],
    },
    "two holders": {
        "the holder could have put it back": [*DOUBLED, FORGETS],
        "the holder was frozen, but nothing lost": [*DOUBLED, fault("freeze client", "a", 12, 16)],
        "the holder was frozen for a moment": [*DOUBLED, FORGETS, fault("freeze client", "a", 13, 13.5)],
        "the holder was frozen before": [*DOUBLED, FORGETS, fault("freeze client", "a", 9, 12)],
        "the other was frozen": [*DOUBLED, FORGETS, fault("freeze client", "b", 12, 15)],
        "the holder's clock was moved": [*DOUBLED, FORGETS, fault("skew clock", "a", 12, 16, silences=False)],
        "another shard forgot": [*DOUBLED, restarted(8, slots=only("queue:red")), fault("freeze client", "a", 12, 16)],
        "a newcomer, and the holder is never told": [held("a", 9, 20), held("b", 12, 21), FORGETS],
    },
    "doubled claim": {
        "both before the loss": [SENT, handled(10), handled(10.5), restarted(kept=20, killed=22)],
        "both after it": [SENT, handled(10), handled(11), restarted(kept=1, killed=5)],
    },
    "wrongly cancelled": {"before the loss": [SENT, *cancelled(9.5, "removed"), handled(20), restarted(kept=10)]},
    "doubled tick": {"long before it": [tick("a", 100), tick("b", 113), restarted(kept=105, killed=110)]},
    "long stall": {
        "throughout": [spared()],
        "after a last grant": [spared(), held("a", 21, 22)],
        "while other shards went on": [spared(only("queue:red")), held("a", 25, 26)],
    },
}

RIGHT = {
    "a sender that died before it could tell": [SENT, FORGETS, fault("kill client", "a", 13, 14)],
    "a sender that was frozen until it died": [
        *(SENT, FORGETS),
        *(fault("freeze client", "a", 11, 25), fault("kill client", "a", 27, 28)),
    ],
    "a sender that died before all was well": [SENT, FORGETS, fact("whole", 29), fault("kill client", "a", 30, 31)],
    "a send that got no answer": [FORGETS],
    "each process reports each loss": [
        *(FORGETS, reported(), reported("b")),
        *(restarted(kept=30, killed=33), reported(since=29, until=33, at=35), shown((29, 33))),
    ],
    "a late report that runs into the next loss": [
        *(FORGETS, reported(until=31, at=31)),
        *(restarted(kept=30, killed=33), reported(since=29, until=33, at=35)),
    ],
    "a holder that was frozen through the pause": [*DOUBLED, FORGETS, fault("freeze client", "a", 12, 16)],
    "a newcomer before the holder has looked": [held("a", 9, 12.5), held("b", 12, 21), FORGETS],
    "a forgotten claim": [SENT, handled(10), handled(13), FORGETS],
    "a forgotten cancel": [SENT, *cancelled(9.5, "removed"), handled(20), restarted(kept=9.2)],
    "a forgotten tick": [tick("a", 100), tick("b", 113), restarted(kept=99, killed=110)],
    "a tick whose end was forgotten": [tick("a", 100), tick("a", 113), away(100.2), isolated(106), promoted(110)],
    "a message that outlived the loss": [SENT, FORGETS, message("dead", 50)],
    "a short stall": [spared(), held("a", 25, 26)],
}


@pytest.mark.parametrize(("rule", "case"), [(rule, case) for rule, cases in WRONG.items() for case in cases])
def test_broken_promise_is_found_by_its_own_rule(rule, case):
    assert violations(*WRONG[rule][case]) == {rule: 1}


@pytest.mark.parametrize("case", RIGHT)
def test_what_a_loss_allows_passes(case):
    assert not violations(*RIGHT[case])
