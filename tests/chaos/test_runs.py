import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from chaos import history
from chaos.checker import check
from chaos.controls import control
from chaos.rounds import Goal, Rounds
from chaos.run import TOPOLOGIES, Plan, conduct

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


SHORT_RUNS = {
    "single": ("kill server", "restart from snapshot"),
    "one-replica": ("failovers in a row", "promote stale replica"),
    "sentinel": ("partition in two steps", "replica joins"),
    "cluster": ("failover in reshard", "cut replication", "partition", "promote restarted replica"),
}


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_short_run_keeps_every_promise(topology, tmp_path):
    verdict = conduct(Plan(topology, tmp_path / "run", seconds=10, rate=80, faults=SHORT_RUNS[topology]))
    assert not verdict.examples
    assert verdict.faults.keys() > set(SHORT_RUNS[topology])
    assert verdict.operations.keys() == {"acquire", "release", "send", "cancel", "handle", "tick"}


def test_rounds_go_on_until_the_totals_are_reached_and_add_up(tmp_path, capsys):
    goal = Goal(faults=15)
    (verdict,) = Rounds(goal, keep=True).conduct([Plan("single", tmp_path / "single", seconds=5)]).values()
    assert not verdict.examples
    assert goal.is_met(verdict)
    rounds = [check(history.read(folder)) for folder in tmp_path.iterdir()]
    assert len(rounds) == capsys.readouterr().out.count("0 violations") > 1
    assert verdict.operations == sum((one.operations for one in rounds), Counter())


def test_replicas_0_is_caught(tmp_path):
    verdict = control("replicas-0", Plan("sentinel", tmp_path / "run", rate=50))
    assert verdict.violations.keys() >= {"two holders", "lost message"}, verdict.examples


def test_release_0_1_0_is_caught(tmp_path):
    verdict = control("release-0.1.0", Plan("sentinel", tmp_path / "run"))
    assert verdict.violations.keys() >= {"two holders", "lost message", "unreported loss"}, verdict.examples
    assert "run broke off" not in verdict.violations, verdict.examples


def test_redis_py_lock_is_caught_and_fails_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "chaos", "--control", "redis-py"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 1
    assert "two holders: witness" in run.stdout, run.stdout + run.stderr
    assert "Violations: 1," in run.stdout  # latchwork, at work beside it, kept its promises
