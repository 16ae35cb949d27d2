"""Sending one message, or a file of JSON Lines."""

import codecs
import io
import json
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, cast

import msgspec
import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from latchwork import Client, DuplicateMessage, Outgoing, Queue, Receipt
from latchwork._cli import output
from latchwork._cli.arguments import At, Delay, QueueName, duration, instant, one_of
from latchwork._cli.command import Options, lookalike, unwinding
from latchwork._core.plurals import counted

_LONGEST_LINE = 32 * 1024 * 1024  # a body of 4 MiB fits, however it is escaped
_READ_AT_ONCE = 256 * 1024
_NOT_LINES = "each line must be a whole body; `jq -c .` puts a value on one line, and `jq -c '.[]'` an array's items"


def send(
    lw: Client,
    options: Options,
    name: QueueName,
    body: Annotated[
        str, typer.Argument(metavar="JSON", help="The body. Without one, JSON Lines are read.", show_default=False)
    ] = "-",
    file: Annotated[str, typer.Option(metavar="PATH", help="JSON Lines, one body a line; - is standard input.")] = "-",
    delay: Delay = None,
    at: At = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="A name to find or cancel it by.")] = None,
    if_exists: Annotated[
        str,
        typer.Option(
            metavar="WHAT", parser=one_of("error", "keep", "replace"), help="With --id: error, keep or replace."
        ),
    ] = "error",
    tag: Annotated[str | None, typer.Option("--tag", metavar="TAG", help="A label to list or cancel by.")] = None,
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help="The line to wait in.")] = None,
    priority: Annotated[int, typer.Option(min=-100, max=100, metavar="N", help="From -100 to 100, higher first.")] = 0,
    expires_in: Annotated[float | None, duration("--expires", "Start no attempt this long after it is due.")] = None,
    expires_at: Annotated[datetime | None, instant("--expires-at", "Start no attempt after this time.")] = None,
    unique_for: Annotated[float | None, duration("--unique-for", "With --id: keep it in use after a success.")] = None,
) -> None:
    """Send a message, or JSON Lines from a file or standard input."""
    if delay is not None and at is not None:
        raise typer.BadParameter("give --in or --at, not both")
    if expires_in is not None and expires_at is not None:
        raise typer.BadParameter("give --expires or --expires-at, not both")
    common: dict[str, Any] = {"delay": delay, "at": at, "tag": tag, "key": key, "priority": priority}
    common["expires"] = expires_at or expires_in
    if body != "-":
        if file != "-":
            raise typer.BadParameter("give a body or --file, not both")
        parsed = parse_argument(body)
        policy = cast(Literal["error", "keep", "replace"], if_exists)
        try:
            receipt = destination(lw, name).send(parsed, id=id, if_exists=policy, unique_for=unique_for, **common)
        except DuplicateMessage:
            raise ValueError(f'"{name}" already has a message with the id "{id}"; see --if-exists') from None
        if options.json:
            output.json_value(receipt)
        else:
            verb = "Sent" if receipt.is_new else "Kept the earlier" if if_exists == "keep" else "Replaced"
            output.say(f'{verb} "{receipt.id}", due {output.stamp(receipt.due)}.')
        return
    if id is not None or if_exists != "error" or unique_for is not None:
        raise typer.BadParameter("--unique-for, --id and --if-exists are for one message, whose body is an argument")
    if file == "-" and sys.stdin.isatty():
        raise typer.BadParameter("give a body, or --file, or pipe JSON Lines in")
    outgoing = partial(Outgoing, **common)
    with unwinding(), nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as source:
        sent = _Upload(cast(io.BufferedIOBase, source)).send(destination(lw, name), outgoing)
    if options.json:
        output.json_value({"sent": sent})
    else:
        output.say(f'Sent {counted(sent, "message")} to "{name}".')


def destination(lw: Client, name: str) -> Queue[Any]:
    queue = lw.queue(name, msgspec.Raw)
    known = [one.name for one in lw.queues()]
    if name not in known:
        guess = lookalike(name, known)
        hint = f'; did you mean "{guess}"?' if guess else ""
        output.note(f'"{name}" is a new queue, which no worker serves yet{hint}')
    return queue


def _parse(text: str) -> msgspec.Raw:
    """Checked, but sent as it was written: a float would round a long number."""
    try:
        data = text.strip().encode()
        msgspec.json.decode(data)
        return msgspec.Raw(msgspec.json.format(data, indent=-1))
    except UnicodeError:
        raise ValueError("it is not UTF-8 text") from None
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def parse_argument(text: str) -> msgspec.Raw:
    try:
        return _parse(text)
    except ValueError as error:
        hint = "to send a file, use --file" if os.path.isfile(text) else """quote it as in '{"id": 1}' or '"text"'"""
        raise ValueError(f"the body cannot be read as JSON ({error}); {hint}") from None


def _arrivals(source: io.BufferedIOBase) -> Iterator[list[str]]:
    """The whole lines that each read brings, so that none of a slow pipe's lines waits for the next."""
    chunk = source.read1(_READ_AT_ONCE)
    characters = codecs.getincrementaldecoder(json.detect_encoding(chunk))("surrogateescape")
    decoder, unfinished = io.IncrementalNewlineDecoder(characters, translate=True), io.StringIO()
    while chunk:
        *lines, rest = decoder.decode(chunk).split("\n")
        if lines:
            yield [unfinished.getvalue() + lines[0], *lines[1:]]
            unfinished = io.StringIO()
        unfinished.write(rest)
        if unfinished.tell() > _LONGEST_LINE:
            raise ValueError("it is too long for a body, whose limit is 4 MiB")
        chunk = source.read1(_READ_AT_ONCE)
    yield [unfinished.getvalue() + decoder.decode(b"", final=True)]


class _Upload:
    """Sends lines in order, and stops at the first that is bad. Whatever stops it, it says how far it got."""

    def __init__(self, source: io.BufferedIOBase) -> None:
        self._source = source
        self._line = 1
        self._last_sent = self._sent = 0
        self._unconfirmed: deque[int] = deque()
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        self._size = None
        if source.seekable():
            start, self._size = source.tell(), source.seek(0, os.SEEK_END)
            source.seek(start)
        self._task = self._bar.add_task("0 sent", total=self._size)

    def send(self, queue: Queue[Any], outgoing: Callable[[Any], Outgoing[Any]]) -> int:
        try:
            with self._bar:
                for lines in _arrivals(self._source):
                    queue.send_many(map(outgoing, self._bodies(lines)), on_stored=self._confirm)
                    self._bar.update(self._task, completed=self._source.tell() if self._size else 0)
            return self._sent
        except ValueError as error:
            output.note(f"line {self._line}: {error}")
            output.note(f"{self._so_far()}; nothing from line {self._line} on was sent")
            raise typer.Exit(1) from None
        except BaseException:
            doubt = f"lines up to {self._unconfirmed[-1]} may have been sent too, but " if self._unconfirmed else ""
            output.note(f"{self._so_far()}; {doubt}nothing later was sent")
            raise

    def _bodies(self, lines: list[str]) -> Iterator[msgspec.Raw]:
        for line in lines:
            if line := line.lstrip("\ufeff").strip():  # files that were joined have a byte-order mark each
                if line in ("[", "{", "[{"):
                    raise ValueError(_NOT_LINES)
                body = _parse(line)
                self._unconfirmed.append(self._line)
                yield body
            self._line += 1

    def _confirm(self, receipts: list[Receipt]) -> None:
        for _ in receipts:
            self._last_sent = self._unconfirmed.popleft()
        self._sent += len(receipts)
        self._bar.update(self._task, description=f"{self._sent:,} sent")

    def _so_far(self) -> str:
        return f"sent {counted(self._sent, 'message')}" + f", up to line {self._last_sent}" * bool(self._sent)
