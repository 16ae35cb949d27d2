"""The `latchwork` command, built on the public API.

`app` lists the commands, and `command` gives them their shared options and error handling. All that is printed goes
through `output`. `supervise` and `guard` run another program under a lease.
"""

import io
import sys


def main() -> None:
    from latchwork._cli.app import app  # here, so that the demo's processes start without typer

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale cannot spell
    app(prog_name="latchwork")
