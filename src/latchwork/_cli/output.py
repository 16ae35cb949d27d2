"""Tables, JSON and remarks. Whatever users stored is shown as text: it is never markup, nor an escape sequence."""

import dataclasses
import functools
import itertools
import json
import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, TypeAlias

import msgspec
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from latchwork import Client

Cell: TypeAlias = str | int | Text

_ROWS_AT_ONCE = 500
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_clock_ahead: ContextVar[Callable[[], float]] = ContextVar("clock_ahead", default=lambda: 0)


def escaped(text: str, keep: str = "") -> str:
    return "".join(one if one.isprintable() or one in keep else repr(one)[1:-1] for one in text)


def styled(text: str, style: str) -> Text:
    return Text(escaped(text), style)


def show(renderable: RenderableType, *, wrap: bool = True) -> None:
    # Off a terminal a row stays on one line, for grep.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:  # rich would turn a closed pipe into a failure
        console.print(renderable, soft_wrap=not wrap)
    sys.stdout.write("".join(f"{line.rstrip(' ')}\n" for line in captured.get().splitlines()))
    sys.stdout.flush()


def say(text: str, style: str = "") -> None:
    show(styled(text, style))


def block(title: str, text: str) -> None:
    """Lines that are not wrapped, so that they can be copied."""
    say("")
    say(title, "bold")
    show(Text(escaped(text, keep="\n")), wrap=False)


def note(text: str) -> None:
    print(f"latchwork: {escaped(text, keep=chr(10))}", file=sys.stderr)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], empty: str = "") -> None:
    """Columns of numbers go to the right. Long cells are folded, so that a name or id can always be read whole."""
    remaining, is_first = iter(rows), True
    while batch := list(itertools.islice(remaining, _ROWS_AT_ONCE)):
        grid = Table(box=None, pad_edge=False, show_header=is_first and any(headings))
        for heading, cell in zip(headings, batch[0], strict=True):
            grid.add_column(heading, justify="right" if isinstance(cell, int) else "left", overflow="fold")
        for row in batch:
            grid.add_row(*map(_text, row))
        show(grid)
        is_first = False
    if is_first and empty:
        say(empty)


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(f"{cell:,}" if isinstance(cell, int) else cell, "")


def json_value(value: object) -> None:
    print(_dumps(value))


def json_array(values: Iterable[object]) -> None:
    """One element a line, written as it comes."""
    sys.stdout.write("[")
    for index, value in enumerate(values):
        sys.stdout.write(f"{',' if index else ''}\n  {_dumps(value)}")
    sys.stdout.write("\n]\n")


def _dumps(value: object) -> str:
    """ASCII only, so that no control character reaches a terminal. A `Raw` keeps its digits."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode(errors="replace")
    return re.sub(r"[^ -~]+", lambda others: json.dumps(others[0])[1:-1], text)


def body(stored: msgspec.Raw | bytes, indent: int = 0) -> str:
    """As it is stored, but for its white space."""
    if isinstance(stored, bytes):
        return f"not JSON: {stored!r}"
    return msgspec.json.format(bytes(stored), indent=indent).decode(errors="backslashreplace")


def record(value: Any) -> dict[str, Any]:
    """The public fields of a message, a schedule or a job, for JSON."""
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name[0] != "_"}
    if isinstance(fields.get("body"), bytes):
        fields["body_base64"] = fields.pop("body")
    return fields


def span(seconds: float) -> str:
    """In its two largest units, as `--in` reads it."""
    if seconds < 0.9995:
        return f"{max(0, seconds) * 1000:.0f}ms"
    rest, parts = round(seconds), list[str]()
    for unit, size in _UNITS:
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2])


@contextmanager
def clock_of(lw: Client) -> Iterator[None]:
    """Tell ages by the server's clock, which made the stamps. It is read when the first age is wanted."""
    token = _clock_ahead.set(functools.cache(lambda: lw.servers()[0].clock_ahead))
    try:
        yield
    finally:
        _clock_ahead.reset(token)


def age(moment: datetime) -> float:
    return _clock_ahead.get()() + time.time() - moment.timestamp()


def relative(moment: datetime) -> str:
    seconds = age(moment)
    return "now" if abs(seconds) < 0.5 else f"{span(seconds)} ago" if seconds > 0 else f"in {span(-seconds)}"


def when(moment: datetime) -> str:
    """An age, and its clock time."""
    is_today = moment.astimezone(UTC).date() == datetime.now(UTC).date()
    return f"{relative(moment)} ({stamp(moment).partition('T')[2] if is_today else stamp(moment)})"


def exact_stamp(moment: datetime) -> str:
    """As `--sent` reads it."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def stamp(moment: datetime) -> str:
    """In UTC, as `--at` reads it."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def start_logging(level: str) -> None:
    """Does nothing where the application has set up logging itself."""
    logging.basicConfig(level=level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s")
