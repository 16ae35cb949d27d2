"""Looking at a queue's schedules, and making, removing or tending one."""

from datetime import datetime
from typing import Annotated, Any, TypeAlias, cast

import typer

from latchwork import Client, QueueSchedule
from latchwork._cli import output
from latchwork._cli.arguments import Limit, QueueName, duration, instant, one_of
from latchwork._cli.command import Options, known_queue
from latchwork._cli.sending import destination, parse_argument
from latchwork._cron.types import MISSED, OVERLAPS, Missed, Overlap

_Id: TypeAlias = Annotated[str, typer.Argument(metavar="ID", help="The schedule's id.")]
OfQueue: TypeAlias = Annotated[
    str | None, typer.Option("--schedule", metavar="ID", help="Act on this schedule of the queue that is named.")
]


def schedules(
    lw: Client,
    options: Options,
    name: QueueName,
    id: Annotated[str | None, typer.Argument(metavar="ID", help="Show this schedule whole.")] = None,
    tag: Annotated[str | None, typer.Option("--tag", metavar="TAG", help="Only those with this tag.")] = None,
    broken: Annotated[bool, typer.Option("--broken", help="Only those that a worker could not evaluate.")] = False,
    limit: Limit = None,
) -> None:
    """List a queue's schedules, or show one."""
    if id is not None:
        _show_one(known_schedule(lw, name, id), options)
        return
    with options.first_rows(known_queue(lw, name).schedules(tag, broken=broken), limit) as shown:
        if options.json:
            output.json_array(map(output.record, shown))
            return
        rows = ([one.id, _times(one), _last(one), _next(one)] for one in shown)
        which = " are broken" if broken else "" if tag is None else " have this tag"
        output.table(["Id", "Schedule", "Last run", "Next run"], rows, f'No schedules in "{name}"{which}.')


def schedule(
    lw: Client,
    options: Options,
    name: QueueName,
    id: _Id,
    body: Annotated[str, typer.Argument(metavar="JSON", help="The body of each tick's message.")],
    cron: Annotated[
        str | None, typer.Option(metavar="EXPRESSION", help="When it fires, such as '0 9 * * MON'.")
    ] = None,
    every: Annotated[float | None, duration("--every", "Or an interval: 90, 90s, 5m, 1h30m.")] = None,
    tz: Annotated[str, typer.Option(metavar="ZONE", help="The zone whose clock the expression reads.")] = "UTC",
    start: Annotated[datetime | None, instant("--start", "No tick is before this time.")] = None,
    end: Annotated[datetime | None, instant("--end", "No tick is after this time.")] = None,
    jitter: Annotated[float, duration("--jitter", "Delay its ticks by up to this long, by its id.")] = 0,
    overlap: Annotated[str, typer.Option(metavar="WHAT", parser=one_of(*OVERLAPS), help="skip or allow.")] = "skip",
    missed: Annotated[
        str, typer.Option(metavar="WHAT", parser=one_of(*MISSED), help="latest, skip or all.")
    ] = "latest",
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help="Its messages' key.")] = None,
    priority: Annotated[int, typer.Option(metavar="N", help="From -100 to 100, higher first.")] = 0,
    tag: Annotated[str | None, typer.Option("--tag", metavar="TAG", help="A label for it and its messages.")] = None,
    expires: Annotated[float | None, duration("--expires", "How long after a tick it may still start.")] = None,
) -> None:
    """Make or change a schedule. Options that are left out go back to their defaults."""
    if (cron is None) == (every is None):
        raise typer.BadParameter("give either --cron or --every")
    parsed = parse_argument(body)
    destination(lw, name).schedule(
        parsed, id=id, cron=cron, every=every, tz=tz, start=start, end=end, jitter=jitter, key=key, priority=priority,
        overlap=cast(Overlap, overlap), missed=cast(Missed, missed), tag=tag, expires=expires,
    )  # fmt: skip
    saved = known_schedule(lw, name, id)
    if options.json:
        output.json_value(output.record(saved))
    elif saved.next_run:
        output.say(f'Saved "{id}", next due {output.stamp(saved.next_run)}.')
    else:
        output.say(f'Saved "{id}", which {"is paused" if saved.paused else "has ended"}.')


def unschedule(lw: Client, options: Options, name: QueueName, id: _Id) -> None:
    """Remove a schedule."""
    known_schedule(lw, name, id)
    options.confirm(f'Remove the schedule "{id}" from "{name}"?')
    lw.queue(name).unschedule(id)
    output.say(f'Removed "{id}".')


def known_schedule(lw: Client, name: str, id: str) -> QueueSchedule[Any]:
    if (found := known_queue(lw, name).get_schedule(id)) is None:
        raise ValueError(f'"{name}" has no schedule with the id "{id}"')
    return found


def _show_one(found: QueueSchedule[Any], options: Options) -> None:
    if options.json:
        output.json_value(output.record(found))
        return
    facts: dict[str, output.Cell | None] = {
        "Id": found.id,
        "Schedule": _times(found),
        "Start": output.stamp(found.start) if found.start else None,
        "End": output.stamp(found.end) if found.end else None,
        "Jitter": output.span(found.jitter) if found.jitter else None,
        "Overlap": found.overlap,
        "Missed": found.missed,
        "Key": found.key,
        "Priority": str(found.priority or ""),
        "Tag": found.tag,
        "Expires": output.span(found.expires) if found.expires else None,
        "Running": str(found.running or ""),
        "Last run": _last(found),
        "Next run": _next(found),
    }
    output.table(["", ""], ([output.styled(label, "bold"), fact] for label, fact in facts.items() if fact))
    output.block("Body", output.body(found.body))
    if found.last_run and found.last_run.error:
        output.block("Last error", found.last_run.error)


def _times(found: QueueSchedule[Any]) -> str:
    return found.schedule if found.cron is None or found.tz == "UTC" else f"{found.cron} ({found.tz})"


def _last(found: QueueSchedule[Any]) -> output.Cell:
    if (run := found.last_run) is None:
        return "never"
    return output.styled(
        f"{run.status}, {output.when(run.started or run.due)}", "green" if run.status == "done" else "red"
    )


def _next(found: QueueSchedule[Any]) -> output.Cell:
    if found.trouble:
        return output.styled(f"broken: {found.trouble}", "red")
    if found.paused:
        return output.styled("paused", "yellow")
    return output.when(found.next_run) if found.next_run else "ended"
