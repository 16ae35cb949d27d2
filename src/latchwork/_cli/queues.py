"""Looking at queues and their messages."""

import dataclasses
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, cast, get_args

import typer

from latchwork import Client, KeyStatus, Message, Queue, QueueStats
from latchwork._cli import output
from latchwork._cli.arguments import Limit, QueueName, Sent, duration, instant, one_of
from latchwork._cli.command import GONE, Options, known_queue, process_names
from latchwork._core.headlines import headline
from latchwork._core.plurals import counted
from latchwork._core.runtime import drive
from latchwork._messages.inspection import Inspector, Selection, position_at
from latchwork._messages.types import State

_GLIMPSE = 100
_TIME_HEADINGS = {"pending": "Due", "running": "Started", "dead": "Due"}


def queues(lw: Client, options: Options) -> None:
    """List the queues, those in trouble first."""
    found = [(queue.name, queue.stats()) for queue in lw.queues()]
    found.sort(key=lambda one: (not _trouble(one[1]), not one[1].dead))
    if options.json:
        output.json_array({"name": name, **dataclasses.asdict(stats)} for name, stats in found)
        return
    output.table(
        ["Queue", "Pending", "Overdue", "Running", "Dead", "Workers", "State"],
        ([name, one.pending, one.overdue, one.running, one.dead, one.workers, _state(one)] for name, one in found),
        f'No queues in the namespace "{lw.namespace}".',
    )


def messages(
    lw: Client,
    options: Options,
    name: QueueName,
    id: Annotated[str | None, typer.Argument(metavar="ID", help="Show this message whole.")] = None,
    state: Annotated[
        str,
        typer.Option(
            "--state",
            metavar="STATE",
            parser=one_of(*get_args(State)),
            help="pending, running, dead, done, expired or cancelled.",
        ),
    ] = "pending",
    tag: Annotated[str | None, typer.Option("--tag", metavar="TAG", help="Only those with this tag.")] = None,
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help="Only those with this key.")] = None,
    since: Annotated[datetime | None, instant("--from", "Start at those due, or finished, at this time.")] = None,
    sent: Sent = None,
    limit: Limit = None,
) -> None:
    """List a queue's messages, or show one with its traceback."""
    queue = known_queue(lw, name)
    if id is not None:
        _show_by_id(lw, options, queue, id, sent)
        return
    if sent:
        raise typer.BadParameter("--sent goes with a message's id; --from starts the list at a time")
    which = Selection(cast(State, state), tag, key)
    found = _from_time(queue, which, since) if since else queue.messages(which.state, tag=tag, key=key)
    with options.first_rows(found, limit) as shown:
        if options.json:
            output.json_array(map(output.record, shown))
            return
        is_dead, workers = state == "dead", process_names(lw) if state == "running" else {}
        rows: Iterator[list[output.Cell]] = (
            [one.id, _timing(one, workers), one.attempt, _glimpse(one, is_dead)] for one in shown
        )
        headings = ["Id", _TIME_HEADINGS.get(state, "Finished"), "Attempt", "Error" if is_dead else "Body"]
        output.table(headings, rows, _none_found(queue, which, since))


def _show_by_id(lw: Client, options: Options, queue: Queue[Any], id: str, sent: datetime | None) -> None:
    namesakes = [one.message for one in drive(Inspector.blocking(queue).namesakes(id))]
    message = next((one for one in namesakes if one.sent == sent), None) if sent else queue.get(id)
    if message is None:
        raise ValueError(
            f'"{queue.name}" has no {"such " if sent else ""}message with the id "{id}"; '
            "one that was handled leaves no record, unless its handler has `retain`"
        )
    _show_one(lw, message, options)
    for other in namesakes:
        if other.sent != message.sent:
            output.note(f"one that is {other.state} has this id too: --sent {output.exact_stamp(other.sent)}")


def _none_found(queue: Queue[Any], which: Selection, since: datetime | None) -> str:
    text = f'No {which.state} messages in "{queue.name}"'
    if labels := [label for label, value in (("key", which.key), ("tag", which.tag)) if value]:
        text += f" have this {' and '.join(labels)}"
    text += f" from {output.stamp(since)} on." if since else "."
    if which.state != "dead" and (dead := queue.stats().dead):
        text += f" It has {dead:,} dead, which --state dead shows."
    return text


def _from_time(queue: Queue[Any], which: Selection, time: datetime) -> Iterator[Message[Any]]:
    position = position_at(time)
    while page := drive(Inspector.blocking(queue).page(which, position, 100)):
        yield from (one.message for one in page)
        position = page[-1].position


def _timing(message: Message[Any], workers: dict[str, str]) -> str:
    if message.finished and message.state not in _TIME_HEADINGS:
        return output.when(message.finished)
    if message.state != "running" or message.started is None:
        return output.when(message.due)
    return output.when(message.started) + (f" on {workers.get(message.worker, GONE)}" if message.worker else "")


def keys(
    lw: Client,
    options: Options,
    name: QueueName,
    troubled: Annotated[bool, typer.Option("--troubled", help="Only those that are halted or stuck.")] = False,
    limit: Limit = None,
) -> None:
    """List a queue's keys that are in use."""
    with options.first_rows(known_queue(lw, name).keys(troubled=troubled), limit) as shown:
        if options.json:
            output.json_array(map(dataclasses.asdict, shown))
            return
        rows = ([one.key or "(no key)", one.pending, one.running, _key_state(one)] for one in shown)
        empty = f'No keys in "{name}" are {"halted or stuck" if troubled else "in use"}.'
        output.table(["Key", "Pending", "Running", "State"], rows, empty)


def wait(
    lw: Client,
    options: Options,
    name: QueueName,
    id: Annotated[str, typer.Argument(metavar="ID", help="The message's id.")],
    timeout: Annotated[float | None, duration("--timeout", "Give up after this long.")] = None,
) -> None:
    """Wait for a message's outcome and show it. Fails unless it is done."""
    message = known_queue(lw, name).wait(id, timeout)
    _show_one(lw, message, options)
    if message.state != "done":
        raise typer.Exit(1)


def _key_state(key: KeyStatus) -> output.Cell:
    if key.halted or key.stuck:
        return output.styled("halted" if key.halted else "stuck", "red")
    return output.styled("ok", "green")


def _trouble(stats: QueueStats) -> list[str]:
    troubles = {
        "paused": stats.paused,
        "no worker": stats.is_unattended,
        f"{output.span(stats.lateness)} late": stats.is_behind,
        counted(stats.abandoned, "crashed run"): stats.abandoned,
        counted(stats.halted, "halted key"): stats.halted,
        counted(stats.stuck, "stuck key"): stats.stuck,
        counted(stats.schedules_broken, "broken schedule"): stats.schedules_broken,
    }
    return [trouble for trouble, applies in troubles.items() if applies]


def _state(stats: QueueStats) -> output.Cell:
    if trouble := _trouble(stats):
        return output.styled(", ".join(trouble), "red")
    return output.styled("has dead", "yellow") if stats.dead else output.styled("ok", "green")


def _show_one(lw: Client, message: Message[Any], options: Options) -> None:
    if options.json:
        output.json_value(output.record(message))
        return
    due = f"{output.stamp(message.due)} ({output.relative(message.due)})"
    facts = {"Id": message.id, "State": message.state, "Due": due, "Attempt": str(message.attempt), "Tag": message.tag}
    facts |= {"Key": message.key, "Priority": str(message.priority or "")}
    facts["Worker"] = message.worker and process_names(lw).get(message.worker, GONE)
    times = {"Sent": message.sent, "Expires": message.expires, "Started": message.started, "Finished": message.finished}
    facts |= {label: f"{output.stamp(time)} ({output.relative(time)})" for label, time in times.items() if time}
    output.table(["", ""], ([output.styled(label, "bold"), fact] for label, fact in facts.items() if fact))
    output.block("Body", output.body(message.body, indent=2))
    for label, value in ("Progress", message.progress), ("Result", message.result):
        if value is not None:
            output.block(label, json.dumps(value, ensure_ascii=False, indent=2))
    if message.error:
        output.block("Error", message.error)


def _glimpse(message: Message[Any], is_dead: bool) -> str:
    text = headline(message) if is_dead else output.body(message.body)
    return text if len(text) <= _GLIMPSE else text[: _GLIMPSE - 3] + "..."
