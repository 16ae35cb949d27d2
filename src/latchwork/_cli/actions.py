"""Tending messages, and pausing a queue or a job. Each action says what it did, and fails if that was nothing."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias, cast

import typer

from latchwork import Cancelled, Client, Job, Message, Queue, QueueSchedule
from latchwork._cli import output
from latchwork._cli.arguments import At, Delay, QueueName, Sent, one_of
from latchwork._cli.command import Options, known_queue, unknown
from latchwork._cli.schedules import OfQueue, known_schedule
from latchwork._core.plurals import counted
from latchwork._core.runtime import drive
from latchwork._messages.inspection import Inspector

_LIVE = ("pending", "running")

_OptionalId: TypeAlias = Annotated[str | None, typer.Argument(metavar="ID", help="The message's id.")]
_Pausable: TypeAlias = Annotated[str, typer.Argument(metavar="NAME", help="A queue's or a job's name.")]
_IsJob: TypeAlias = Annotated[
    bool | None, typer.Option("--job/--queue", help="Which is meant, if both have the name.", show_default=False)
]


def cancel(
    lw: Client,
    options: Options,
    name: QueueName,
    id: _OptionalId = None,
    tag: Annotated[str | None, typer.Option("--tag", metavar="TAG", help="Cancel all that have this tag.")] = None,
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help="Cancel all that have this key.")] = None,
    abort: Annotated[bool, typer.Option("--abort", help="With an id: also end the lease of its run.")] = False,
    state: Annotated[
        str | None,
        typer.Option("--state", metavar="STATE", parser=one_of(*_LIVE), help="Which, if an id is pending and running."),
    ] = None,
) -> None:
    """Remove a pending message, or all that have a tag or key."""
    queue = known_queue(lw, name)
    if [id, tag, key].count(None) != 2:
        raise typer.BadParameter("give either a message's id or --tag or --key")
    if id is not None:
        _cancel_one(queue, options, id, state, abort)
    elif abort or state:
        raise typer.BadParameter(f"{'--abort' if abort else '--state'} is for one message's id")
    else:
        _cancel_all(queue, options, tag, key)


def _cancel_all(queue: Queue[Any], options: Options, tag: str | None, key: str | None) -> None:
    label = f'the tag "{tag}"' if key is None else f'the key "{key}"'
    counts = drive(Inspector.blocking(queue).counts(tag, key))
    if not counts["pending"] and not counts["running"]:
        raise ValueError(f'no pending message in "{queue.name}" has {label}')
    runs = f" {counts['running']:,} running will get no retry." if counts["running"] else ""
    options.confirm(f'Cancel {counted(counts["pending"], "message")} in "{queue.name}" with {label}?{runs}')
    output.say(f"Cancelled {counted(queue.cancel_all(tag=tag, key=key), 'message')} with {label}.{runs}")


def _cancel_one(queue: Queue[Any], options: Options, id: str, state: str | None, abort: bool) -> None:
    live = [one for one in drive(Inspector.blocking(queue).namesakes(id)) if one.message.state in _LIVE]
    if len(live) > 1 and state is None:
        raise ValueError(f'"{id}" has both a run and a pending successor; add --state running or --state pending')
    chosen = next((one for one in live if state in (None, one.message.state)), None)
    if chosen is None:
        raise _absent(queue, id, state or "pending")
    options.confirm(f'Cancel the {chosen.message.state} message "{id}" in "{queue.name}"?')
    outcome = drive(Inspector.blocking(queue).cancel(id, chosen.message.state, chosen.born, abort=abort))
    if outcome is Cancelled.RUNNING and abort:
        output.say(f'Aborted the run of "{id}". A plain handler stops only if it looks at its lease.')
        return
    if outcome is Cancelled.RUNNING and state:
        output.say(f'"{id}" runs on, and will not be retried.')
        return
    if outcome is Cancelled.RUNNING:
        raise ValueError(f'too late: "{id}" is running. That run goes on, but will not be retried')
    if not outcome:
        raise _absent(queue, id, chosen.message.state)
    output.say(f'Cancelled "{id}".')


def reschedule(
    lw: Client,
    name: QueueName,
    id: Annotated[str, typer.Argument(metavar="ID", help="The message's id.")],
    delay: Delay = None,
    at: At = None,
) -> None:
    """Give a pending message another due time."""
    if (delay is None) == (at is None):
        raise typer.BadParameter("give either --in or --at; --in 0 means now")
    queue = known_queue(lw, name)
    if not queue.reschedule(id, delay=delay, at=at):
        raise _absent(queue, id, "pending")
    when = f"at {output.stamp(at)}" if at else f"in {output.span(delay)}" if delay and delay > 0 else "now"
    output.say(f'"{id}" is due {when}.')


def requeue(
    lw: Client,
    name: QueueName,
    id: _OptionalId = None,
    every: Annotated[bool, typer.Option("--all", help="Revive every dead message.")] = False,
    sent: Sent = None,
) -> None:
    """Revive a dead message, or all of them."""
    if every == (id is not None):
        raise typer.BadParameter("give either a message's id or --all")
    if every and sent:
        raise typer.BadParameter("--sent is for one message's id")
    queue = known_queue(lw, name)
    if id is None:
        output.say(f'"{name}" has {counted(queue.stats().dead, "dead message")}.')
        output.say(f"Requeued {counted(queue.requeue_all(), 'message')}.")
    elif receipt := queue.requeue(_dead(queue, id, sent)):
        output.say(f'Requeued "{id}"' + ("." if receipt.id == id else f' as "{receipt.id}": its own id is in use.'))
    else:
        raise _absent(queue, id, "dead")


def delete(
    lw: Client,
    options: Options,
    name: QueueName,
    id: Annotated[str, typer.Argument(metavar="ID", help="The message's id.")],
    sent: Sent = None,
) -> None:
    """Delete a dead message. If it has halted its key, that goes on."""
    queue = known_queue(lw, name)
    dead = _dead(queue, id, sent)
    options.confirm(f'Delete the dead message "{id}" from "{name}" for good?')
    if not queue.delete(dead):
        raise _absent(queue, id, "dead")
    output.say(f'Deleted "{id}".')


def purge(
    lw: Client,
    options: Options,
    name: QueueName,
    state: Annotated[
        str, typer.Option("--state", metavar="STATE", parser=one_of("pending", "dead"), help="pending or dead.")
    ],
) -> None:
    """Delete all of a queue's pending, or dead, messages."""
    queue = known_queue(lw, name)
    noun, deleted = f"{state} message", 0
    if number := getattr(queue.stats(), state):
        options.confirm(f'Delete {counted(number, noun)} from "{name}" for good?')
        deleted = queue.purge(cast(Literal["pending", "dead"], state))
    output.say(f"Deleted {counted(deleted, noun)}.")


def pause(lw: Client, name: _Pausable, is_job: _IsJob = None, schedule: OfQueue = None) -> None:
    """Let a queue, a job or a schedule start nothing more."""
    kind, target = _pausable(lw, name, is_job, schedule)
    target.pause()
    output.say(f'Paused the {kind} "{schedule or name}". What is running goes on.')


def resume(lw: Client, name: _Pausable, is_job: _IsJob = None, schedule: OfQueue = None) -> None:
    """Let a paused queue, job or schedule go on."""
    kind, target = _pausable(lw, name, is_job, schedule)
    target.resume()
    output.say(f'Resumed the {kind} "{schedule or name}".')


def _pausable(
    lw: Client, name: str, is_job: bool | None, schedule: str | None
) -> tuple[str, Queue[Any] | Job | QueueSchedule[Any]]:
    if schedule is not None:
        return "schedule", known_schedule(lw, name, schedule)
    known: list[tuple[str, Queue[Any] | Job]] = []
    if is_job is not True:
        known += (("queue", queue) for queue in lw.queues())
    if is_job is not False:
        known += (("job", job) for job in lw.jobs())
    found = [(kind, one) for kind, one in known if one.name == name]
    if not found:
        kind = {None: "queue or job", True: "job", False: "queue"}[is_job]
        raise unknown(lw, kind, name, [one.name for _, one in known])
    if len(found) > 1:
        raise ValueError(f'"{name}" is both a queue and a job; add --queue or --job')
    return found[0]


def _dead(queue: Queue[Any], id: str, sent: datetime | None) -> Message[Any]:
    """It never guesses between namesakes."""
    if sent:
        return Message(id, None, sent=sent)
    found = [one.message for one in drive(Inspector.blocking(queue).namesakes(id)) if one.message.state == "dead"]
    if len(found) > 1:
        choices = "".join(f"\n  --sent {output.exact_stamp(one.sent)}  {output.body(one.body)[:60]}" for one in found)
        raise ValueError(f'several dead messages have the id "{id}"; add one of these:{choices}')
    if not found:
        raise _absent(queue, id, "dead")
    return found[0]


def _absent(queue: Queue[Any], id: str, state: str) -> ValueError:
    if message := queue.get(id):
        if message.state == state:
            return ValueError(f'that {state} message is gone, though another has the id "{id}"')
        return ValueError(f'the message "{id}" is {message.state}, not {state}')
    return ValueError(f'"{queue.name}" has no message with the id "{id}"')
