"""The `latchwork_sandbox` fixture, which pytest finds through the package's entry point."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from latchwork.testing import Sandbox, sandbox


@pytest.fixture
def latchwork_sandbox() -> Iterator[Callable[..., Sandbox]]:
    """`box = latchwork_sandbox(lw)` keeps the client in a sandbox for the rest of the test."""
    with ExitStack() as stack:
        yield lambda client, *, cron=False: stack.enter_context(sandbox(client, cron=cron))
