"""The arithmetic behind the published figures, on made-up rounds. Nothing is timed here."""

import shutil

import pytest

from benchmarks.cases import COMPARISONS, LOOPBACK
from benchmarks.peers import RIVALS, ROOT, US
from benchmarks.publish import CannotPublish, publish
from benchmarks.results import Measured, Results

PAGES = ["README.md", "docs/performance.md"]


def measured(metric, *rounds):
    return Measured([{peer: {metric: value} for peer, value in figures.items()} for figures in rounds], {})


def test_a_ratio_is_taken_within_each_round():
    # The peer missed the rounds in which the host was slow, so the medians alone would say that it won.
    rounds = measured("rate", {US: 300, "arq": 150}, {US: 100}, {US: 100})
    assert rounds.against(["arq"], "rate").ratio.median == 2


@pytest.mark.parametrize(("metric", "best"), [("rate", "saq"), ("bytes", "arq")])
def test_the_best_peer_depends_on_whether_more_is_better(metric, best):
    rounds = measured(metric, {US: 2, "arq": 1, "saq": 3, "0.1.0": 9, "floor": 0.1})
    assert rounds.against(RIVALS, metric).peer == best


@pytest.fixture
def project(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


@pytest.fixture
def results(tmp_path):
    """latchwork is level with every peer."""
    results = Results(tmp_path / "rounds.json")
    sample = dict.fromkeys(["rate", "worst_wait_ms", "p50_late_ms", "bytes", "server_cpu_us"], 100)
    for name, case in COMPARISONS.items():
        for setting in case.settings:
            results.put(setting, name, Measured([{peer: dict(sample) for peer in case.sides(setting)}], {}))
    return results


def test_a_peer_that_wins_is_published_in_the_headlines_and_among_the_defeats(project, results):
    results.get(LOOPBACK, "send").rounds[0]["saq"]["rate"] = 200
    publish(results, project)
    row = "| Send one at a time | 100/s | SAQ: 200/s | 0.5 \N{MULTIPLICATION SIGN} |"
    assert [(project / page).read_text().count(row) for page in PAGES] == [1, 2]


@pytest.mark.parametrize("spoil", [lambda samples: samples.pop("saq"), lambda samples: samples.update(saq="it died")])
def test_nothing_is_published_without_every_peer(project, results, spoil):
    spoil(results.get(LOOPBACK, "send").rounds[0])
    with pytest.raises(CannotPublish, match="send --on loopback"):
        publish(results, project)
    assert all((project / page).read_text() == (ROOT / page).read_text() for page in PAGES)
