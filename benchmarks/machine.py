"""The hardware and the versions that a run was made with."""

import os
import platform
import shutil
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version

from .peers import LIBRARIES, ROOT
from .stage import Stage


def describe(stage: Stage) -> dict[str, str]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    commit = _output("git", "describe", "--always", "--dirty") or "unknown"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("redis", "hiredis"))
    return {
        "Date": f"{datetime.now(UTC):%Y-%m-%d}",
        "Hardware": f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}",
        "Server": stage.version(),
        "Python": f"{platform.python_implementation()} {platform.python_version()}",
        "latchwork": f"{version('latchwork')} at commit {commit}, with {libraries}",
        "Peers": ", ".join(f"{peer.title} {peer.version()}" for peer in LIBRARIES.values()),
    }


def _processor() -> str:
    lines = _output("lscpu").splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("Model name")]
    return " ".join([*models[:1], platform.machine()])


def _output(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
