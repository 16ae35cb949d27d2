"""The checker's rules for schedules, on made-up histories."""

import pytest

from chaos.checker import check
from tests.chaos.events import event


def change(what, at, version):
    details = {"change": what, "version": version, "start": 10, "end": 11.2}
    return [
        event("recurring", "changing", "s", at - 0.05, **details),
        event("recurring", "changed", "s", at, **details),
    ]


def run(due, version=1, *, claimed=None, attempt=1, sent=None):
    claimed = due if claimed is None else claimed
    details = {"due": due, "sent": sent or due, "claimed": claimed, "attempt": attempt, "version": version}
    return event("recurring", "scheduled tick", "s", claimed + 0.01, **details)


MADE, EDITED, REMOVED = change("times", 9, 1), change("body", 10.6, 2), change("remove", 10.6, 2)
FIRST_TWO = [*MADE, run(10), run(10.5)]


@pytest.mark.parametrize(
    ("events", "violations"),
    [
        ([*FIRST_TWO, run(11)], {}),
        ([*FIRST_TWO, *EDITED, run(11, 2), run(10.5, attempt=2, claimed=14)], {}),
        ([*FIRST_TWO, *REMOVED], {}),
        ([*FIRST_TWO, REMOVED[0]], {}),
        ([*FIRST_TWO, run(11), run(11, claimed=11.1)], {"doubled tick": 1}),
        ([*FIRST_TWO, run(11), run(11, claimed=15, attempt=2, sent=11.1)], {"doubled tick": 1}),
        ([*FIRST_TWO, run(11, claimed=10.9)], {"early tick": 1}),
        ([*FIRST_TWO, *EDITED, run(11)], {"tick on old terms": 1}),
        ([*MADE, run(10), *REMOVED, run(10.5, claimed=10.7)], {"tick on old terms": 1}),
        ([*MADE, run(10), *EDITED, run(11, 2)], {"lost tick": 1}),
        ([*MADE, run(10)], {"lost tick": 2}),
        ([*FIRST_TWO, run(11), event("recurring", "vanished", "s", 11.1)], {"lost schedule": 1}),
    ],
)
def test_verdict(events, violations):
    assert check(events).violations == violations
