"""Arguments that several commands take, read as people type them."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, TypeAlias

import durationpy
import typer

from latchwork._cron.zones import find_zone, jump

_UNIT_WORD = re.compile(r"milli|weeks?|days?|hours?|hrs?|min(ute)?s?|sec(ond)?s?")
# Only beside a unit: between digits, a space or a comma could mean several things.
_FILLER = re.compile(r"(?<=[a-z])(?:,|\s|\band\b)+|\s+(?=[a-z])")
_NAMED_ZONE = re.compile(r"(.*\d)\s+([a-z][\w/ +-]+)", re.IGNORECASE)


def duration(flag: str, help: str) -> Any:
    return typer.Option(flag, help=help, metavar="DURATION", parser=_seconds)


def instant(flag: str, help: str) -> Any:
    return typer.Option(flag, help=help, metavar="TIME", parser=_instant)


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (typed := text.strip().lower()) not in choices:
            raise typer.BadParameter(f"{text!r} is not one of {', '.join(choices)}")
        return typed

    return parse


def _seconds(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    short = _UNIT_WORD.sub(lambda word: word[0][0], _FILLER.sub("", text.strip().lower()))
    if "mm" not in short:  # durationpy would take that slip of the finger for months
        with suppress(ValueError):
            return durationpy.from_str(short).total_seconds()
    raise typer.BadParameter(f"{text!r} is not a duration such as 90, 90s, 5m or 1h30m")


def _instant(text: str) -> datetime:
    typed = text.strip().replace("\N{MINUS SIGN}", "-")
    named = _NAMED_ZONE.fullmatch(typed)
    try:
        moment = datetime.fromisoformat((named[1] if named else typed).upper())
        if named:
            moment = _in_zone(moment, named[2])
        if moment.tzinfo is None:
            raise typer.BadParameter(
                f"{text!r} has no time zone; add Z for UTC, an offset such as +08:00, or a name such as Asia/Tokyo"
            )
        return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(f"{text!r} is not a time such as 2030-01-31T09:00:00Z") from None


def _in_zone(moment: datetime, name: str) -> datetime:
    if moment.tzinfo:  # as in "+0100 CET", where the offset says it all
        return moment
    # An abbreviation may mean several zones, and zoneinfo's "EST" or "GMT+8" is not what most people mean by it.
    if name.upper() not in ("UTC", "GMT") and ("/" not in name or name.lower().startswith("etc/")):
        raise typer.BadParameter(f"give the zone {name!r} as an offset such as +08:00, or a name such as Asia/Tokyo")
    try:
        zone = find_zone(name)
    except ValueError:
        raise typer.BadParameter(f"there is no time zone {name!r}") from None
    if jump(zone, moment):
        raise typer.BadParameter(f"the clocks of {zone} skip or repeat {moment}; give it with an offset")
    return moment.replace(tzinfo=zone)


QueueName: TypeAlias = Annotated[str, typer.Argument(metavar="QUEUE", help="The queue's name.")]
JobName: TypeAlias = Annotated[str, typer.Argument(metavar="JOB", help="The job's name.")]
Program: TypeAlias = Annotated[
    list[str], typer.Argument(metavar="COMMAND", help="What to run, after a --. No shell is used.")
]
Delay: TypeAlias = Annotated[float | None, duration("--in", "Due after this long: 90, 90s, 5m, 1h30m.")]
At: TypeAlias = Annotated[datetime | None, instant("--at", "Due at this time: 2030-01-31T09:00Z.")]
Sent: TypeAlias = Annotated[
    datetime | None, instant("--sent", "Which of several with this id, as `latchwork messages QUEUE ID` shows.")
]
Grace: TypeAlias = Annotated[float, duration("--grace", "How long running work may take after SIGTERM or Ctrl-C.")]
Limit: TypeAlias = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Show at most this many; 0 shows all. By default 50, or all as JSON."),
]
Port: TypeAlias = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The dashboard's port.")]
