"""What every command shares: options that work before or after its name, a client, and errors without tracebacks."""

import dataclasses
import difflib
import functools
import inspect
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any, TypeVar

import typer
from msgspec import Raw

from latchwork import Client, LatchworkError, LeaseLost, LockTimeout, Queue, Unavailable
from latchwork._cli import guard, output

_Row = TypeVar("_Row")

GONE = "a worker that is gone"

_SCREENFUL = 50
_STATUSES: dict[type, int] = {Unavailable: os.EX_UNAVAILABLE, LockTimeout: os.EX_TEMPFAIL, LeaseLost: guard.LEASE_LOST}


def _shared(names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *names.split(), help=help, metavar=metavar, show_default=False, rich_help_panel="Global options"
    )


@dataclasses.dataclass
class Options:
    url: Annotated[str | None, _shared("--url", "The server. By default LATCHWORK_URL.", "URL")] = None
    namespace: Annotated[str | None, _shared("--namespace", 'By default "latchwork".', "NAME")] = None
    replicas: Annotated[int | None, _shared("--replicas", "How many must confirm each write.", "N")] = None
    allow_eviction: Annotated[bool, _shared("--allow-eviction", "Use a server that may evict keys.")] = False
    json: Annotated[bool, _shared("--json", "Print a listing or a receipt as JSON.")] = False
    yes: Annotated[bool, _shared("--yes -y", "Do not ask before destroying anything.")] = False

    def client(self) -> Client:
        namespace = "latchwork" if self.namespace is None else self.namespace
        return Client(self.url, namespace=namespace, replicas=self.replicas, allow_eviction=self.allow_eviction)

    def most_rows(self, limit: int | None) -> int | None:
        """A person wants a screenful, and a program everything."""
        return (None if self.json else _SCREENFUL) if limit is None else limit or None

    @contextmanager
    def first_rows(self, rows: Iterator[_Row], limit: int | None) -> Iterator[Iterator[_Row]]:
        """Gives the block as many as are wanted, and then says if there were more."""
        most = self.most_rows(limit)
        yield itertools.islice(rows, most)
        if next(rows, None):
            output.note(f"these are the first {most:,}; --limit 0 shows all")

    def confirm(self, question: str) -> None:
        if self.yes:
            return
        if not sys.stdin.isatty():
            raise ValueError(f"{question} There is no terminal to ask on, so nothing was changed; pass --yes")
        typer.confirm(output.escaped(question), abort=True, err=True)


class ApplicationError(Exception):
    """The user's own code raised this one's cause, whose traceback they need."""


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options to a command. Its parameters `lw` and `options`, if it has them, are filled in."""
    wanted = inspect.signature(function).parameters
    shared = inspect.signature(Options).parameters

    @functools.wraps(function)
    def invoke(context: typer.Context, **arguments: Any) -> None:
        options = context.ensure_object(Options)
        for name, parameter in shared.items():
            if (value := arguments.pop(name)) is not parameter.default:
                setattr(options, name, value)
        with _reporting_errors(), ExitStack() as stack:
            if "options" in wanted:
                arguments["options"] = options
            if "lw" in wanted:
                arguments["lw"] = lw = stack.enter_context(options.client())
                stack.enter_context(output.clock_of(lw))
            function(**arguments)
            sys.stdout.flush()

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = [parameter for name, parameter in wanted.items() if name not in ("lw", "options")]
    parameters = [inspect.Parameter("context", keyword, annotation=typer.Context), *own, *shared.values()]
    invoke.__signature__ = inspect.Signature([one.replace(kind=keyword) for one in parameters])  # type: ignore[attr-defined]
    invoke.__annotations__ = {one.name: one.annotation for one in parameters}
    return invoke


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ApplicationError as error:
        output.note(str(error))
        raise error.__cause__ or error from None
    except (LatchworkError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            output.note(f"{error.filename}: {error.strerror}")
        else:
            output.note(str(error))
        raise typer.Exit(_STATUSES.get(type(error), 1)) from None


@contextmanager
def handling(numbers: Sequence[int], handler: Callable[[int], object]) -> Iterator[None]:
    """Handle these signals during the block, but for any that the caller ignores, as `nohup` does."""
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, _: handler(number)) for number in heeded}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def unwinding() -> Iterator[None]:
    """Let SIGTERM and SIGHUP clean up, as Ctrl-C does."""
    with handling([signal.SIGTERM, signal.SIGHUP], lambda number: sys.exit(128 + number)):
        yield


def unknown(lw: Client, kind: str, name: str, known: Sequence[str]) -> ValueError:
    guess = lookalike(name, known)
    hint = f'did you mean "{guess}"?' if guess else f'it is not in the namespace "{lw.namespace}"'
    return ValueError(f'unknown {kind} "{name}": {hint}')


def lookalike(name: str, known: Sequence[str]) -> str | None:
    folded = {one.casefold(): one for one in known}
    return next((folded[one] for one in difflib.get_close_matches(name.casefold().strip(), folded, 1, 0.75)), None)


def process_names(lw: Client) -> dict[str, str]:
    """By the ids of the live workers."""
    return {worker.id: f"{worker.host} (pid {worker.pid})" for worker in lw.workers(leaving=True)}


def known_queue(lw: Client, name: str) -> Queue[Any]:
    names = [queue.name for queue in lw.queues()]
    if name not in names:
        raise unknown(lw, "queue", name, names)
    return lw.queue(name, Raw)  # so that bodies are shown as they are stored
