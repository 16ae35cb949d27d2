import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from typer.testing import CliRunner

from latchwork._cli.app import app
from tests.support.reaper import launch


@pytest.fixture
def cli(url, namespace):
    """`cli("queues", status=0, input=None)` runs a command in this process, on the test's namespace."""

    def invoke(*arguments, status=0, input=None):
        __tracebackhide__ = True
        arguments = ["--namespace", namespace, *map(str, arguments)]
        result = CliRunner().invoke(app, arguments, input=input, env={"LATCHWORK_URL": url}, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def start(url, namespace, cleanup, tmp_path):
    """`start("lock", ...)` runs a command as a real process in `tmp_path`, with pipes."""

    def start(*arguments, env=None, **options):
        process = launch(
            [sys.executable, "-P", "-m", "latchwork", "--namespace", namespace, *map(str, arguments)],
            env={**os.environ, "LATCHWORK_URL": url, **(env or {})},
            cwd=tmp_path,
            text=True,
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # a background run inherits "ignore"
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start
