"""The round trip that everything else stands on, and the cost of importing."""

import statistics
import subprocess
import sys
import time

from ..adapters.floor import Pinger
from ..peers import CACHE

IMPORT = """
import sys, time
start = time.perf_counter()
import {}
print(time.perf_counter() - start, *sys.modules)
"""
HEAVY = {"latchwork._cli", "latchwork.web", "typer", "click", "rich", "starlette", "uvicorn", "prometheus_client"}


def round_trip(trial):
    """A PING on a bare socket, which shows what the setting's network costs."""
    pinger, times = Pinger(trial.url), []
    end = time.perf_counter() + trial.seconds
    while (start := time.perf_counter()) < end:
        pinger.ping()
        times.append(time.perf_counter() - start)
    return {"round_trip_us": statistics.median(times) * 1e6}


def import_time(trial):
    module = "latchwork" if hasattr(trial.library, "latchwork") else "redis"
    # -E and a first run, so that both load bytecode even where the environment says not to write any.
    command = [sys.executable, "-E", "-X", f"pycache_prefix={CACHE / 'bytecode'}", "-c", IMPORT.format(module)]
    subprocess.check_output(command)
    seconds, *loaded = subprocess.check_output(command, text=True).split()
    return {"import_ms": float(seconds) * 1000, "heavy_modules": len(HEAVY.intersection(loaded))}
