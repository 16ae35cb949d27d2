"""Measures one case in rounds, in which the sides take turns on an emptied server."""

import json
import subprocess
import tempfile
from contextlib import ExitStack

from .cases import Case
from .peers import PEERS, ROOT, Peer
from .results import Round, Sample
from .stage import Stage

FIELD_EVERY = 4  # the peers that are far behind run in one round of so many


def measure(stage: Stage, case: Case, peers: list[str], rounds: int, quick: bool) -> list[Round]:
    """The close sides run back to back in every round, each time starting with another, so drift hits all alike."""
    field = [peer for peer in peers if peer in case.field]
    close = [peer for peer in peers if peer not in field]
    with ExitStack() as stack:
        sides = {peer: stack.enter_context(Side(stage, case, PEERS[peer], quick)) for peer in peers}
        for side in sides.values():
            side.wait_until_ready()
        done = []
        for turn in range(rounds):
            first = turn % len(close)
            order = close[first:] + close[:first] + (field if turn % FIELD_EVERY == 0 else [])
            done.append({peer: sides[peer].measure() for peer in order})
        return done


class Side:
    """A `child` process, in its peer's environment."""

    def __init__(self, stage: Stage, case: Case, peer: Peer, quick: bool):
        request = {
            "workload": peer.workload or case.workload,
            "adapter": peer.adapter,
            "tuned": peer.tuned,
            "url": stage.url,
            "direct_url": stage.server.url,
            "seconds": min(case.seconds / 4, 1) if quick else case.seconds,
            "quick": quick,
        }
        self._stage, self._command = stage, [peer.python(), "-m", "benchmarks.child", json.dumps(request)]

    def __enter__(self) -> "Side":
        self._log = tempfile.TemporaryFile("a+", errors="replace")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        # In a session of its own, so that after Ctrl-C it lives to end its workers.
        self._child = subprocess.Popen(self._command, cwd=ROOT, bufsize=0, start_new_session=True, **pipes)
        return self

    def __exit__(self, *error: object) -> None:
        self._child.communicate()
        self._log.close()

    def wait_until_ready(self) -> None:
        if not self._child.stdout.readline():
            self._child.wait()

    def measure(self) -> Sample:
        reply = "the side's process has ended"
        if self._child.poll() is None:
            self._stage.empty()
            self._child.stdin.write(b"\n")
            reply = json.loads(self._child.stdout.readline() or "null") or reply
        if isinstance(reply, str):
            self._log.seek(0)
            return f"{self._log.read()[-2000:]}{reply}"
        return reply
