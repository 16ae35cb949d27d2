"""The command line: `python -m benchmarks --help`."""

import sys
import time
from collections.abc import Iterable
from typing import Annotated

import typer
from rich.console import Console
from rich.markdown import Markdown

from . import machine, report
from .cases import CASES, COMPARISONS, LOOPBACK, SCALE, SETTINGS
from .peers import CACHE, PEERS, PYTHON, ROOT, US
from .publish import CannotPublish, publish
from .results import Measured, Results
from .runner import measure
from .stage import open_stage

GROUPS = {"compare": COMPARISONS, "scale": SCALE}
CLOSE = "close"

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(
    cases: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join([*CASES, *GROUPS])}.")] = None,
    peers: Annotated[str, typer.Option(help=f"Of {', '.join(PEERS)}; or {CLOSE}: each case's closest.")] = "",
    on: Annotated[str, typer.Option(help=f"Of {', '.join(SETTINGS)}. By default all; loopback for named cases.")] = "",
    rounds: Annotated[int | None, typer.Option(min=1, help="By default each case has its own number.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A smoke run: one short round, kept apart.")] = False,
    render: Annotated[bool, typer.Option("--render", help="Measure nothing: use the stored results.")] = False,
    to_docs: Annotated[bool, typer.Option("--publish", help="Write the stored results into the docs.")] = False,
) -> None:
    """Measure latchwork beside its peers: by default, the comparisons. Lists are separated by commas."""
    if sys.version_info[:2] != PYTHON:
        raise typer.BadParameter(f"every side runs on Python {PYTHON[0]}.{PYTHON[1]}, which `make bench` sets up")
    if quick and to_docs:
        raise typer.BadParameter("the figures of a smoke run are not for publishing")
    named = _names(",".join(cases or []), [*CASES, *GROUPS]) or ["compare"]
    chosen = list(dict.fromkeys(case for name in named for case in GROUPS.get(name, [name])))
    settings = _names(on, SETTINGS) or (list(SETTINGS) if "compare" in named else [LOOPBACK])
    results = Results(CACHE / ("smoke.json" if quick else "rounds.json"))
    asked = _names(peers, [*PEERS, CLOSE])
    succeeded = render or _run(results, settings, chosen, asked, 1 if quick else rounds, quick)
    console, text = Console(), report.render(results, settings, chosen)
    console.print(Markdown(text)) if console.is_terminal else print(text)
    if to_docs:
        try:
            publish(results, ROOT)
        except CannotPublish as error:
            sys.exit(f"Nothing is published, as {error}. The results are kept, for `--render --publish`.")
    raise typer.Exit(0 if succeeded else 1)


def _names(text: str, known: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if unknown := [name for name in names if name not in known]:
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    return names


def _sides(setting: str, case: str, asked: list[str]) -> list[str]:
    if not asked:
        return CASES[case].sides(setting)
    wanted = {US, *asked, *(CASES[case].close if CLOSE in asked else ())}
    return [peer for peer in CASES[case].sides(LOOPBACK) if peer in wanted]


def _run(
    results: Results, settings: list[str], cases: list[str], asked: list[str], rounds: int | None, quick: bool
) -> bool:
    plan = {
        setting: {case: _sides(setting, case, asked) for case in cases if setting in CASES[case].settings}
        for setting in settings
    }
    if not any(plan.values()):
        raise typer.BadParameter("none of these cases is measured in these settings")
    for peer in {peer for planned in plan.values() for sides in planned.values() for peer in sides}:
        PEERS[peer].python()  # first, so that an installation that fails wastes no measuring
    succeeded = True
    for setting, planned in plan.items():
        with open_stage(setting) as stage:
            about = machine.describe(stage)
            for name, sides in planned.items():
                typer.echo(f"{setting:<10}{name:<20}", nl=False, err=True)
                case, start = CASES[name], time.monotonic()
                measured = Measured(measure(stage, case, sides, case.rounds_in(setting, rounds), quick), about)
                results.put(setting, name, measured)
                typer.echo(f"{time.monotonic() - start:4.0f} s", err=True)
                for peer, error in measured.failures.items():
                    typer.echo(f"{peer} FAILED:\n{error}", err=True)
                    succeeded = False
    return succeeded


app(prog_name="python -m benchmarks")
