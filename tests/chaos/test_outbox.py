import pytest

from chaos.checker import check
from tests.chaos.events import event

CALLING, COMMITTED = event("outbox", "calling", "row", 1, queue="outbox1"), event("outbox", "committed", "row", 99)


def applied(at, sent):
    return event("outbox", "applied", "row", at, sent=sent)


@pytest.mark.parametrize(
    ("events", "violations"),
    [
        ([], []),
        ([COMMITTED, applied(2, sent=2)], []),
        ([COMMITTED, applied(2, sent=2), applied(6, sent=2)], []),
        ([COMMITTED, applied(2, sent=2), applied(6, sent=5)], ["doubled row"]),
        ([COMMITTED], ["lost row"]),
        ([applied(2, sent=2)], ["rolled-back row applied"]),
    ],
)
def test_a_committed_row_is_applied_once_and_another_never(events, violations):
    assert list(check([CALLING, *events]).violations) == violations
