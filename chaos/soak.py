"""The soak: one worker process under a steady load, whose memory, threads, connections and files must stay flat."""

import argparse
import statistics
import sys
import time
from contextlib import suppress

import psutil
from rich.console import Console
from rich.table import Table

from chaos import steady
from chaos.history import now
from chaos.options import positive
from tests.support.processes import Child
from tests.support.reaper import scratch_folder
from tests.support.servers import Server

SLACK = {"Memory, MB": 2, "Threads": 3, "Connections": 2, "Open files": 2, "Children, MB": 1, "Server, MB": 1}
"""By how much each measure may rise after the warm-up. Pools of threads and connections follow the recent peak."""
_PERIODS = 5
_SAMPLES = 30  # in each period
_MB = 1e6


def main():
    parser = argparse.ArgumentParser(prog="python -m chaos.soak", description=__doc__)
    parser.add_argument("--minutes", type=positive, default=20, help="for how long (%(default)s)")
    minutes = parser.parse_args().minutes
    periods, errors = soak(60 * minutes)
    table = Table("Until minute", *(f"{minutes * (n + 1) / _PERIODS:.3g}" for n in range(_PERIODS)))
    for name in periods[0]:
        table.add_row(name, *(f"{period[name]:,.{1 if name.endswith(('MB', '%')) else 0}f}" for period in periods))
    Console(width=120).print(table)
    problems = [*findings(periods), *errors]
    print(
        "\n".join(problems)
        or f"Flat, over {sum(one[kind] for one in periods for kind in steady.WORK):,} calls and runs."
    )
    return int(bool(problems))


def soak(seconds):
    """Return each period's median measures with the work done in it, and the errors that were logged."""
    with Server() as server, Child(steady.main, server.url, scratch_folder()) as child:
        child.expect("ready", 60)
        worker, began, periods = psutil.Process(child.pid), now(), []
        worker.cpu_percent()
        for number in range(_PERIODS):
            samples = []
            for step in range(_SAMPLES):
                time.sleep(max(0, began + seconds * (number + (step + 1) / _SAMPLES) / _PERIODS - now()))
                samples.append(_sample(worker, server))
            child.tell()
            medians = {name: statistics.median(sample[name] for sample in samples) for name in SLACK}
            periods.append(medians | {"CPU, %": worker.cpu_percent()} | child.expect("done"))
        return periods, child.values("error")[:5]


def _sample(worker, server):
    children = 0
    for process in worker.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            children += process.memory_info().rss
    return {
        "Memory, MB": worker.memory_info().rss / _MB,
        "Threads": worker.num_threads(),
        "Connections": server.redis.info("clients")["connected_clients"] - 1,  # less the one that asks
        "Open files": worker.num_fds(),
        "Children, MB": children / _MB,
        "Server, MB": server.redis.info("memory")["used_memory"] / _MB,
    }


def findings(periods):
    """The first period is the warm-up. An idle worker would be flat too, so the work must not fall off either."""
    _, base, *later = periods
    for name, slack in SLACK.items():
        if (highest := max(period[name] for period in later)) > base[name] + slack:
            yield f"Not flat: {name} rose from {base[name]:.1f} to {highest:.1f}"
    for kind in steady.WORK:
        if (least := min(period[kind] for period in later)) <= base[kind] / 2:
            yield f"Not steady: {kind} went from {base[kind]:,} to {least:,} in a period"


if __name__ == "__main__":
    sys.exit(main())
