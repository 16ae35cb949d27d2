"""Serving an application's handlers and jobs, listing who does, and serving the dashboard."""

import importlib
import os
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Annotated

import typer

from latchwork import AsyncClient, Client, WorkerInfo
from latchwork._cli import output, reloading
from latchwork._cli.arguments import Grace, Port, one_of
from latchwork._cli.command import ApplicationError, Options
from latchwork._core.plurals import counted
from latchwork._worker import hosting
from latchwork._worker.options import WorkerOptions


def run(
    options: Options,
    target: Annotated[str, typer.Argument(metavar="MODULE:ATTR", help="A Client or AsyncClient, such as shop:lw.")],
    queue: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Serve only this queue; repeatable.")] = None,
    cron: Annotated[bool, typer.Option(help="Serve the jobs.")] = True,
    grace: Grace = 25,
    concurrency: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="A cap on runs over all queues and jobs.")
    ] = None,
    health_port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Answer /live and /ready on this port.")
    ] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when a Python file here changes.")] = False,
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit when nothing is due or running.")] = False,
    log_level: Annotated[
        str,
        typer.Option(
            metavar="LEVEL", parser=one_of("debug", "info", "warning", "error"), help="debug, info, warning or error."
        ),
    ] = "info",
) -> None:
    """Serve an application's handlers and jobs."""
    if options.replicas is not None or options.allow_eviction:
        raise ValueError("the application makes its own client, so set replicas= and allow_eviction= there")
    if reload and until_idle:
        raise ValueError("--reload stays up, and --until-idle exits; choose one")
    if reload and not reloading.is_reloaded():
        output.start_logging(log_level)
        raise typer.Exit(reloading.keep_reloading())
    if options.url is not None:
        os.environ["LATCHWORK_URL"] = options.url
    client = _load(target)
    if options.namespace not in (None, client.namespace):
        raise ValueError(f'{target} has the namespace "{client.namespace}", which --namespace cannot change')
    output.start_logging(log_level)
    # The blocking face gives the worker an event loop of its own, on which it outlives a subtask's `sys.exit`.
    lw = Client._face_of(client)
    if options.url is not None:
        with options.client() as named:
            ours, theirs = [{server.address for server in one.servers()} for one in (named, lw)]
        if ours != theirs:
            raise ValueError(f"the application names its own server, {min(theirs)}, which --url cannot change")
    hosting.blocking_foreground(lw._worker(queue, cron, WorkerOptions.of(grace, concurrency, health_port, until_idle)))


def _load(target: str) -> Client | AsyncClient:
    name, _, attribute = target.strip().partition(":")
    name = name.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not all(name.split(".")) or not attribute:
        raise ValueError(f'"{target}" must name a module and the client in it, as in shop:lw')
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ValueError(f'there is no module "{name}" in {os.getcwd()}, nor among the installed ones') from None
        raise ApplicationError(f'importing "{name}" failed') from error
    try:
        client = attrgetter(attribute)(module)
    except AttributeError:
        clients = [key for key, value in vars(module).items() if isinstance(value, (Client, AsyncClient))]
        hint = f"; did you mean {name}:{clients[0]}?" if clients else ""
        raise ValueError(f'the module "{name}" has no attribute "{attribute}"{hint}') from None
    if not isinstance(client, (Client, AsyncClient)):
        raise ValueError(f"{target} is a {type(client).__name__}, not a latchwork.Client or AsyncClient")
    return client


def workers(lw: Client, options: Options) -> None:
    """List the live workers, and what each serves."""
    found = lw.workers(leaving=True)
    if options.json:
        output.json_array(found)
        return
    empty = f'No live workers in the namespace "{lw.namespace}".'
    output.table(["Host", "Pid", "Started", "State", "Queues", "Jobs"], map(_worker_row, found), empty)


def _worker_row(worker: WorkerInfo) -> list[output.Cell]:
    state = output.styled("ok", "green")
    if worker.stalled:
        state = output.styled("stalled", "red")
    elif worker.leaving:
        state = output.styled("shutting down", "yellow")
    elif worker.long_runs:
        state = output.styled(counted(len(worker.long_runs), "long run"), "yellow")
    up = output.when(worker.since)
    return [worker.host, str(worker.pid), up, state, ", ".join(worker.queues), ", ".join(worker.jobs)]


def web(
    lw: Client,
    port: Port = 8377,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every action.")] = False,
) -> None:
    """Serve the dashboard, the JSON API and the metrics."""
    dashboard()(lw, host=host, port=port, read_only=read_only)


def dashboard() -> Callable[..., None]:
    try:
        from latchwork.web import serve
    except ImportError as error:
        raise ValueError(str(error)) from None
    return serve
