"""The round trip that everything else stands on, and the cost of importing."""

import statistics
import subprocess
import sys
import time

IMPORT = """
import sys, time
start = time.perf_counter()
import {}
print(time.perf_counter() - start, *sys.modules)
"""
HEAVY = {"latchwork._cli", "latchwork.web", "typer", "click", "rich", "starlette", "uvicorn", "prometheus_client"}


def round_trip(trial):
    pinger, times = trial.library.Pinger(trial.url), []
    end = time.perf_counter() + trial.seconds
    while (start := time.perf_counter()) < end:
        pinger.ping()
        times.append(time.perf_counter() - start)
    return {"round_trip_us": statistics.median(times) * 1e6}


def import_time(trial):
    """The child has imported the library already, so its files are compiled and cached."""
    module = "latchwork" if hasattr(trial.library, "latchwork") else "redis"
    seconds, *loaded = subprocess.check_output([sys.executable, "-c", IMPORT.format(module)], text=True).split()
    return {"import_ms": float(seconds) * 1000, "heavy_modules": len(HEAVY.intersection(loaded))}
