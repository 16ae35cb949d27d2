"""The `demo` command."""

import time
from typing import Annotated

import typer

from latchwork import Client
from latchwork._cli import output
from latchwork._cli.arguments import Port
from latchwork._cli.command import unwinding
from latchwork._cli.demo import scenes
from latchwork._cli.demo.actors import ROUNDS
from latchwork._cli.demo.cast import Cast, Stalled
from latchwork._cli.serving import dashboard
from latchwork._core.plurals import counted
from latchwork.testing import sandbox

_SCENES = {
    f"Locks: {scenes.COUNTERS} processes each add 1 to a counter, {ROUNDS} times": scenes.counter,
    "Locks: a holder is killed": scenes.takeover,
    f"Messages: 2 workers close {scenes.ORDERS} orders, unless they are paid in time": scenes.orders,
    f"Cron: meanwhile {scenes.TICKERS} processes have declared one job, due every second": scenes.ticks,
}


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Then serve the dashboard, with live data.")] = False,
    port: Port = 8377,
) -> None:
    """Show locks, messages and cron at work, on a private server."""
    serve = dashboard() if keep else None
    started = time.monotonic()
    with unwinding(), Client() as lw, sandbox(lw) as box, Cast(box.url) as cast:
        output.say("Real processes, on a private server that is thrown away afterwards.")
        tickers = [cast.start("ticker") for _ in range(scenes.TICKERS)]
        if wrong := _play(lw, cast):
            output.say(f"{counted(wrong, 'observation')} went wrong.", "bold red")
            raise typer.Exit(1)
        output.say(f"All as promised, in {time.monotonic() - started:.1f} s.", "bold green")
        if serve:
            cast.kill(*tickers)  # which leaves a job that nobody declares
            for _ in range(2):
                cast.start("holder", "inventory:rebuild")
            cast.until(lambda: lw.lock("inventory:rebuild").status().holding, "a lock for the shop to wait for")
            cast.start("shop")
            cast.expect("trading")
            output.say("A shop is now running, with some trouble to find. Ctrl-C ends it.")
            output.block("For the other commands", f"export LATCHWORK_URL={box.url}\n")
            serve(lw, port=port)


def _play(lw: Client, cast: Cast) -> int:
    """Returns how many observations were wrong."""
    wrong = 0
    for title, scene in _SCENES.items():
        output.say("")
        output.say(title, "bold")
        try:
            for is_right, observation in scene(lw, cast):
                wrong += _tell(is_right, observation)
        except Stalled as error:
            wrong += _tell(False, str(error))
    output.say("")
    return wrong


def _tell(is_right: bool, observation: str) -> bool:
    mark = output.styled("  ok", "green") if is_right else output.styled("  WRONG", "bold red")
    output.table(["", ""], [[mark, observation]])
    return not is_right
