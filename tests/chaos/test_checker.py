"""Each rule of the checker, on made-up histories that break it and on near misses that do not."""

import pytest

from chaos import history
from chaos.checker import check
from tests.chaos.events import SENDING, SENT, cancelled, event, fault, handled, held, message, tick


def recovered(at, activity):
    return event("recovery", "recovered", "a", at, activity=activity)


TWICE = [tick("a", 100), tick("b", 113, 2)]
CALM = event("recovery", "calm", "a", 50, activities=["send", "tick"])

WRONG = {
    "two holders": {
        "overlap": [held("a", 1, 3), held("b", 2, 4)],
        "in one process": [held("a", 1, 3), held("a", 2, 4)],
        "seen at a later look": [held("a", 1, 5, kind="look"), held("a", 1, 1.1), held("b", 2, 3)],
        "writer beside reader": [held("a", 1, 3, shared=True), held("b", 2, 4)],
        "reader beside writer": [held("a", 1, 3), held("b", 2, 4, shared=True)],
        "over the limit": [held(who, at, 9, limit=2) for at, who in enumerate("abc")],
    },
    "token did not grow": {
        "smaller": [held("a", 1, 2, 7), held("b", 3, 4, 6)],
        "equal": [held("a", 1, 2, 7), held("b", 3, 4, 7)],
        "after waiting": [held("a", 1, 2, 7), held("b", 3, 4, 6, asked=0)],
        "a later reader": [held("a", 1, 5, 7, shared=True), held("b", 3, 4, 6, shared=True)],
    },
    "lost message": {
        "never handled": [SENT],
        "never retried": [SENT, handled(10, done=False)],
        "gone before its cancel": [SENT, *cancelled(9.5, "not_found")],
    },
    "early message": {"before its delay": [SENT, handled(9.9)]},
    "doubled claim": {"one attempt twice": [SENT, handled(10), handled(11)]},
    "wrongly cancelled": {
        "run after": [SENT, *cancelled(9.5, "removed"), handled(20)],
        "run before": [SENT, handled(10), *cancelled(10.5, "removed")],
        "not found, yet there": [SENT, *cancelled(9.5, "not_found"), handled(10)],
    },
    "early tick": {"before it is due": [tick("a", 99.9)]},
    "doubled tick": {
        "no fault": TWICE,
        "another process died": [*TWICE, fault("kill client", "c", 101, 102)],
        "died afterwards": [*TWICE, fault("kill client", "a", 120, 121)],
        "cut off briefly": [*TWICE, fault("black hole", "a", 100, 104)],
        "cut off briefly twice": [*TWICE, fault("black hole", "a", 100, 104), fault("delay", "a", 108, 112)],
        "cut off long before": [*TWICE, fault("black hole", "a", 50, 70)],
        "never cut off": [*TWICE, fault("kill sentinel", "servers", 100, 112, silences=False)],
        "issued twice": [tick("a", 100), tick("b", 113), fault("kill client", "a", 101, 102)],
        "at most once": [tick("a", 100), tick("b", 113, 2, at_most_once=True), fault("kill client", "a", 101, 102)],
    },
    "no recovery": {
        "one activity": [CALM, recovered(51, "send")],
        "only before the calm": [recovered(49, "tick"), CALM, recovered(51, "send")],
    },
    "leftover key": {"as found": [event("wrong", "leftover key", "key", 1, evidence="a list")]},
}

RIGHT = {
    "holders in turn": [held("a", 1, 2, 1), held("a", 1, 3, 1, kind="look"), held("b", 4, 5, 2)],
    "different locks": [held("a", 1, 3, 2), held("b", 2, 4, 1, name="y")],
    "readers together": [held(who, at, 9, shared=True) for at, who in enumerate("abc")],
    "a full semaphore": [held("a", 1, 9, limit=2), held("b", 2, 3, limit=2), held("c", 4, 5, limit=2)],
    "frozen before its first look": [held("a", 3, None, 1, asked=0), held("b", 2, 4, 2)],
    "frozen between looks": [held("a", 1, 1.5, 1), held("a", 1, None, 1, kind="look"), held("b", 2, 4, 2)],
    "readers that raced": [held("a", 2, 5, 7, shared=True), held("b", 3, 4, 6, asked=1, shared=True)],
    "handled twice": [SENT, handled(10), handled(14, attempt=2)],
    "kept as dead": [SENT, handled(10, done=False), message("dead", 50)],
    "handled, though its send got no answer": [handled(10)],
    "cancelled": [SENT, *cancelled(9.5, "removed")],
    "a cancel with no answer": [SENT, message("cancelling", 9.5)],
    "cancelled before its retry": [SENT, handled(10, done=False), *cancelled(10.5, "removed")],
    "cancelled too late": [SENT, *cancelled(10.1, "running"), handled(10.2)],
    "cancelled after its claim lapsed": [SENT, *cancelled(14, "removed"), handled(15)],
    "a tick whose process died": [*TWICE, fault("kill client", "a", 101, 102)],
    "a tick whose process was frozen": [tick("b", 113, 2), tick("a", 114), fault("freeze client", "a", 100, 114)],
    "a tick cut off by two faults": [*TWICE, fault("delay", "a", 100, 105), fault("kill server", "servers", 105, 110)],
    "recovered": [CALM, recovered(51, "send"), recovered(52, "tick")],
}


@pytest.mark.parametrize(("rule", "case"), [(rule, case) for rule, cases in WRONG.items() for case in cases])
def test_broken_promise_is_found_by_its_own_rule(rule, case):
    assert check([SENDING, *WRONG[rule][case]]).violations == {rule: 1}


@pytest.mark.parametrize("case", RIGHT)
def test_what_the_promises_allow_passes(case):
    assert not check([SENDING, *RIGHT[case]]).violations


def test_only_answered_calls_and_runs_count_as_operations():
    events = [held("a", 1, 2), held("a", 1, 3, kind="look"), SENDING, SENT, message("cancelling", 9.5), handled(10)]
    assert check(events).operations == {"acquire": 1, "send": 1, "handle": 1}


def test_line_torn_by_a_kill_is_left_out(tmp_path):
    record = history.Recorder(tmp_path, "a")
    record("message", "send", "m", at=9)
    record.close()
    with (tmp_path / "a.jsonl").open("a") as file:
        file.write('{"topic": "mess')
    assert list(history.read(tmp_path)) == [SENT]


def test_one_call_is_one_operation_however_many_messages_it_sends():
    sends = [message("send", 9, same_call=number > 0) for number in range(3)]
    assert check([SENDING, *sends]).operations == {"send": 1}
