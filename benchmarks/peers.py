"""Who takes part, and the environment that each runs in."""

import subprocess
import sys
import venv
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".cache" / "benchmarks"
REQUIREMENTS = ROOT / "benchmarks" / "requirements"
PYTHON = (3, 12)  # for every side; BlitzQ and ArdiQ run on nothing older
US, FLOOR, RELEASE, ORDINARY_DRAIN = "latchwork", "floor", "0.1.0", "ordinary-drain"


@dataclass(frozen=True)
class Peer:
    title: str
    adapter: str
    environment: str | None = None  # a file in requirements/; without one, the project's own
    package: str | None = None
    tuned: bool = False
    workload: str | None = None  # in place of the case's

    def python(self) -> Path:
        """Builds the environment when it is missing or its pins have changed."""
        if self.environment is None:
            return Path(sys.executable)
        home = CACHE / "environments" / self.environment
        python, installed = home / "bin" / "python", home / "installed.txt"
        wanted = f"# {sys.version}\n{self._pins.read_text()}"
        if not installed.exists() or installed.read_text() != wanted:
            print(f"Installing the environment for {self.environment}", file=sys.stderr)
            venv.create(home, clear=True, symlinks=True, with_pip=True)
            install = [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-r", self._pins]
            subprocess.run(install, check=True)
            installed.write_text(wanted)
        return python

    def version(self) -> str:
        return dict(line.split("==") for line in self._pins.read_text().split())[self.package]

    @property
    def _pins(self) -> Path:
        return REQUIREMENTS / f"{self.environment}.txt"


LIBRARIES = {
    "redis-py": Peer("redis-py", "redis_py", "locks", "redis"),
    "python-redis-lock": Peer("python-redis-lock", "python_redis_lock", "locks", "python-redis-lock"),
    "pottery": Peer("pottery", "pottery", "locks", "pottery"),
    "limits": Peer("limits", "limits", "limits", "limits"),
    "blitzq": Peer("BlitzQ", "blitzq", "blitzq", "blitzq"),
    "ardiq": Peer("ArdiQ", "ardiq", "ardiq", "ardiq"),
    "bullmq": Peer("BullMQ", "bullmq", "bullmq", "bullmq"),
    "docket": Peer("docket", "docket", "docket", "pydocket"),
    "arq": Peer("arq", "arq", "arq", "arq"),
    "saq": Peer("SAQ", "saq", "saq", "saq"),
    "celery": Peer("Celery", "celery", "celery", "celery"),
    "redbeat": Peer("redbeat", "redbeat", "celery", "celery-redbeat"),
    "dramatiq": Peer("Dramatiq", "dramatiq", "dramatiq", "dramatiq"),
}
RIVALS = {
    **LIBRARIES,
    **{f"{name}-tuned": replace(peer, title=f"{peer.title}, tuned", tuned=True) for name, peer in LIBRARIES.items()},
    # In latchwork's environment, as what redis-py imports depends on what is installed.
    "redis-alone": Peer("redis-py alone", "redis_py"),
    "process-pool": Peer("A bare process pool", "process_pool"),
}
PEERS = {
    US: Peer("latchwork", "latchwork"),
    RELEASE: Peer("latchwork 0.1.0", "release"),
    ORDINARY_DRAIN: Peer("latchwork's ordinary drain", "latchwork", workload="messages:drain"),
    FLOOR: Peer("A bare socket", "floor"),
    **RIVALS,
}
