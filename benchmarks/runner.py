"""Plans the rounds, and runs each measurement in a process of its own on an emptied server."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .cases import CASES, REPLICA
from .peers import FLOOR, PEERS, ROOT, US
from .results import Results
from .stage import Stage
from .targets import reference_peers

REFERENCE = "reference"
TIMEOUT = 240


class Step(NamedTuple):
    setting: str
    case: str
    peer: str


class MeasurementFailed(Exception):
    pass


def plan(results: Results, settings: list[str], cases: list[str], peers: list[str], rounds: int) -> list[Step]:
    """Every round visits every peer of a case, each time starting with another, so that drift hits all alike."""
    steps = []
    for setting in settings:
        for case in (case for case in cases if setting in CASES[case].settings):
            chosen = _choose(results, setting, case, peers)
            for turn in range(1 if CASES[case].once else rounds):
                steps += [Step(setting, case, chosen[(turn + n) % len(chosen)]) for n in range(len(chosen))]
    return steps


def _choose(results: Results, setting: str, case: str, asked: list[str]) -> list[str]:
    # No peer waits for a replica, so there one of them shows as much as all.
    wanted = set(asked or ([REFERENCE, FLOOR] if setting == REPLICA else PEERS))
    if REFERENCE in wanted:
        wanted |= {US, *reference_peers(results, case)}
    return [peer for peer in CASES[case].peers if peer in wanted]


def measure(stage: Stage, step: Step, quick: bool) -> dict[str, float]:
    case, peer = CASES[step.case], PEERS[step.peer]
    stage.empty()
    with tempfile.TemporaryDirectory() as directory:
        output, log = Path(directory, "figures.json"), Path(directory, "log")
        request = {
            "workload": case.workload,
            "adapter": peer.adapter,
            "tuned": peer.tuned,
            "url": stage.url,
            "direct_url": stage.server.url,
            "seconds": min(case.seconds / 4, 1) if quick else case.seconds,
            "quick": quick,
            "output": str(output),
        }
        _run([peer.python(), "-m", "benchmarks.child", json.dumps(request)], log)
        if not output.exists():
            raise MeasurementFailed(log.read_text()[-4000:] or f"no result and no output in {TIMEOUT} s")
        return json.loads(output.read_text())


def _run(command: list, log: Path) -> None:
    with log.open("w") as sink:
        child = subprocess.Popen(command, cwd=ROOT, stdout=sink, stderr=sink, start_new_session=True)
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(TIMEOUT)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # its workers too
        child.wait()
