"""Figures and tables as text."""

from collections.abc import Iterable

from .cases import METRICS, TIMES
from .results import Measured, Spread


def number(value: float) -> str:
    """To three digits, which is more than a repeat would confirm."""
    rounded = float(f"{round(value, 4):.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def amount(value: float, metric: str) -> str:
    return number(value) + METRICS[metric].unit


def times(ratio: float) -> str:
    return f"1/{number(round(1 / ratio))}" if 0 < ratio < 0.1 else number(round(ratio, 2)) + TIMES


def span(spread: Spread) -> str:
    return f" ({number(spread.low)} to {number(spread.high)})" if spread.low != spread.high else ""


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    rows = list(rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]) if rows else ""


def machines(cases: Iterable[Measured]) -> str:
    described = [measured.machine for measured in cases if measured.machine]
    names = described[0] if described else ()
    return "\n".join(f"- {name}: {'; '.join(dict.fromkeys(machine[name] for machine in described))}" for name in names)
