"""The command line: `python -m benchmarks --help`."""

import re
import time
import uuid
from collections.abc import Iterable
from typing import Annotated

import typer
from rich.console import Console
from rich.markdown import Markdown

from . import chart, machine, report
from .cases import CASES, COMPARISONS, METRICS, SCALE, SETTINGS
from .peers import CACHE, PEERS, ROOT
from .results import Results
from .runner import REFERENCE, MeasurementFailed, measure, plan
from .stage import open_stage

GROUPS = {"compare": COMPARISONS, "scale": SCALE}
PAGE = ROOT / "docs" / "performance.md"
BLOCK = re.compile(r"(?<=<!-- results -->).*(?=<!-- /results -->)", re.DOTALL)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(
    cases: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join([*CASES, *GROUPS])}.")] = None,
    peers: Annotated[
        str, typer.Option(help=f"Of {', '.join(PEERS)}; or {REFERENCE}: latchwork and the peers its targets name.")
    ] = "",
    on: Annotated[
        str, typer.Option(help=f"Of {', '.join(SETTINGS)}. By default all; loopback if cases are named.")
    ] = "",
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    quick: Annotated[
        bool, typer.Option("--quick", help="A smoke run: one short round, its results kept apart.")
    ] = False,
    render: Annotated[bool, typer.Option("--render", help="Measure nothing: report the stored results.")] = False,
    publish: Annotated[bool, typer.Option("--publish", help="Write all stored results into the docs.")] = False,
) -> None:
    """Measure latchwork beside its peers. Lists are separated by commas."""
    if quick and publish:
        raise typer.BadParameter("the figures of a smoke run are not for publishing")
    named = _names(",".join(cases or []), [*CASES, *GROUPS])
    chosen = list(dict.fromkeys(case for name in named for case in GROUPS.get(name, [name]))) or list(CASES)
    settings = _names(on, SETTINGS) or list(SETTINGS)[: 1 if named else None]
    results = Results(CACHE / ("quick.json" if quick else "results.json"))
    failures = 0
    if not render:
        failures = _run(results, settings, chosen, _names(peers, [*PEERS, REFERENCE]), 1 if quick else rounds, quick)
    results.path.parent.mkdir(parents=True, exist_ok=True)
    results.path.with_suffix(".md").write_text(report.render(results, list(CASES)) + "\n")
    results.path.with_suffix(".svg").write_text(chart.render(results))
    console, text = Console(), report.render(results, chosen)
    console.print(Markdown(text)) if console.is_terminal else print(text)
    if publish:
        _publish(results)
    raise typer.Exit(1 if failures else 0)


def _names(text: str, known: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if unknown := [name for name in names if name not in known]:
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    return names


def _run(results: Results, settings: list[str], cases: list[str], peers: list[str], rounds: int, quick: bool) -> int:
    if not (steps := plan(results, settings, cases, peers, rounds)):
        raise typer.BadParameter("none of these peers takes part in these cases and settings")
    for peer in dict.fromkeys(step.peer for step in steps):
        PEERS[peer].python()
    run, start, failures = uuid.uuid4().hex[:8], time.monotonic(), 0
    for setting in settings:
        steps = plan(results, [setting], cases, peers, rounds)  # only now is the best peer on loopback known
        with open_stage(setting) as stage:
            about = machine.describe(stage)
            for done, step in enumerate(steps, 1):
                place = f"{time.monotonic() - start:4.0f} s  {setting} {done}/{len(steps)}"
                typer.echo(f"{place:<25} {step.case:<12}{step.peer:<25}", nl=False, err=True)
                try:
                    sample = measure(stage, step, quick)
                    line = ", ".join(_figure(name, value) for name, value in sample.items())
                except MeasurementFailed as error:
                    sample, line, failures = None, f"FAILED\n{error}", failures + 1
                typer.echo(line, err=True)
                results.runs[run] = about
                results.add(run, *step, sample)
    return failures


def _figure(name: str, value: float) -> str:
    return f"{METRICS[name].label} {report.number(value)}{METRICS[name].unit}"


def _publish(results: Results) -> None:
    if not results.entries:
        raise typer.BadParameter("there are no stored results to publish")
    picture = PAGE.with_suffix(".svg")
    text = report.render(results, list(CASES), chart=picture.name)
    page, found = BLOCK.subn(lambda _: f"\n\n{text}\n\n", PAGE.read_text())
    if not found:
        raise typer.BadParameter(f"{PAGE} has no results block")
    picture.write_text(chart.render(results))
    PAGE.write_text(page)


app(prog_name="python -m benchmarks")
