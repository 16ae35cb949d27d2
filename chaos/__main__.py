"""The command: its options, and the table of what the run found."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table

from chaos import client_faults, outbox
from chaos.checker import Verdict
from chaos.controls import CONTROLS, control
from chaos.history import now
from chaos.options import positive
from chaos.rounds import Goal, Rounds
from chaos.run import TOPOLOGIES, Plan
from chaos.server_faults import MAJOR

_ON_CLIENTS = {*client_faults.FAULTS, *outbox.FAULTS}


def main():
    parser = argparse.ArgumentParser(prog="python -m chaos", description="Test latchwork under faults.")
    option = parser.add_argument
    option("--topology", nargs="+", choices=list(TOPOLOGIES), default=list(TOPOLOGIES), help="by default all")
    option("--seconds", type=positive, default=Plan.seconds, help="for how long faults strike in a round (%(default)s)")
    option("--rate", type=positive, default=Plan.rate, help="lone operations per second and set-up (%(default)s)")
    option("--burst-rate", type=positive, default=Plan.burst_rate, help="and those in bursts (%(default)s)")
    option("--total-faults", type=positive, default=0, help="run rounds until there are so many faults")
    option("--total-operations", type=positive, default=0, help="and so many operations")
    option("--minutes", type=positive, default=Goal.seconds, help="stop the faults after so long, whatever the totals")
    option("--seed", type=int, default=Plan.seed, help="decides the faults and the workload (%(default)s)")
    option(
        "--faults",
        nargs="+",
        default=[],
        choices=sorted(set().union(*MAJOR.values())),
        metavar="FAULT",
        help="strike the servers with these, in order and each at least once: %(choices)s",
    )
    option("--control", choices=list(CONTROLS), help="instead, run unsafe locks or the old release, which must fail")
    option("--keep", action="store_true", help="keep the history and logs even if nothing is wrong")
    options = parser.parse_args()

    folder, began = Path(tempfile.mkdtemp(prefix="latchwork-chaos-")), now()
    print(f"Seed {options.seed}. The history and logs go to {folder}", flush=True)
    goal = Goal(options.total_faults, options.total_operations, 60 * options.minutes)
    if options.control:
        verdicts = {options.control: control(options.control, Plan("sentinel", folder / "sentinel"))}
    else:
        terms = options.seed, options.seconds, options.rate, options.burst_rate, tuple(options.faults)
        plans = [Plan(name, folder / name, *terms) for name in dict.fromkeys(options.topology)]
        verdicts = Rounds(goal, keep=options.keep).conduct(plans)

    total = Verdict()
    for verdict in verdicts.values():
        total.add(verdict)
    summarise(verdicts, total)
    print(f"Faults: {total.faults.total():,}. Operations: {total.operations.total():,}.")
    print(f"Violations: {total.violations.total():,}, in {now() - began:.0f} s with seed {options.seed}.")
    if not goal.is_met(total):
        print("The totals were not reached.")
    if not total.violations and not options.keep:
        shutil.rmtree(folder)
    return int(bool(total.violations) or not goal.is_met(total))


def _sections(verdict):
    on_clients = Counter({kind: count for kind, count in verdict.faults.items() if kind in _ON_CLIENTS})
    return {
        "Faults on clients": on_clients,
        "Faults on servers": verdict.faults - on_clients,
        "Operations": verdict.operations,
        "Other features in use": verdict.features,
        "Setbacks": verdict.setbacks,
        "Violations": verdict.violations,
    }


def summarise(verdicts, total):
    table = Table()
    table.add_column()
    for name in [*verdicts, "all"]:
        table.add_column(name, justify="right")
    sections = [_sections(verdict) for verdict in [*verdicts.values(), total]]
    for section in sections[0]:
        columns = [one[section] for one in sections]
        table.add_row(section, *(f"{column.total():,}" for column in columns), style="bold")
        for kind in sorted(columns[-1]):
            table.add_row(f"  {kind}", *(f"{column[kind]:,}" for column in columns))
        table.add_section()
    Console(width=120).print(table)
    for name, verdict in verdicts.items():
        for line in verdict.evidence():
            print(f"{name}, {line}")


if __name__ == "__main__":
    sys.exit(main())
