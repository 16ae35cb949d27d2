import pytest

from chaos.soak import SLACK, findings, soak
from chaos.steady import WORK

FLAT = dict.fromkeys(SLACK, 50) | dict.fromkeys(WORK, 1000)


def test_growth_in_the_warm_up_is_allowed():
    assert not list(findings([dict.fromkeys(FLAT, 1), *[FLAT] * 4]))


@pytest.mark.parametrize("measure", SLACK)
def test_slow_leak_is_found(measure):
    (finding,) = findings([FLAT | {measure: 50 + SLACK[measure] * number / 2} for number in range(5)])
    assert finding.startswith(f"Not flat: {measure} rose")


@pytest.mark.parametrize("counts", [[1000, 1000, 1000, 1000, 400], [0] * 5])
def test_work_that_falls_off_or_never_began_is_found(counts):
    (finding,) = findings([FLAT | {"Outbox rows": count} for count in counts])
    assert finding.startswith("Not steady: Outbox rows")


@pytest.mark.slow
def test_short_soak_does_every_kind_of_work():
    periods, errors = soak(10)
    assert not errors
    assert all(sum(period[name] for period in periods) > 0 for name in [*SLACK, *WORK])
