"""Where a worker runs: in the foreground or during a block, on a thread of its own or on the caller's event loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

from latchwork._worker.loops import LoopThread
from latchwork._worker.signals import EXIT_AFTER_GRACE, EXIT_AFTER_REPEAT, stop_on_signals

if TYPE_CHECKING:
    from latchwork._worker.worker import Worker


def blocking_foreground(make: Callable[[], "Worker"]) -> None:
    """The worker gets a thread even here, as this one may have a loop already, as in Jupyter."""
    worker = make()
    with stop_on_signals(worker), _serving_on_a_thread(worker) as outcome:
        wait([outcome])


async def foreground(make: Callable[[], "Worker"]) -> None:
    worker = make()
    with stop_on_signals(worker):
        await worker.serve()


@contextmanager
def on_a_thread(make: Callable[[], "Worker"]) -> Iterator[None]:
    with _serving_on_a_thread(make()):
        yield


@contextmanager
def _serving_on_a_thread(worker: "Worker") -> Iterator[Future[None]]:
    started: Future[None] = Future()
    thread = LoopThread("latchwork-worker", lambda: worker.serve(lambda: started.set_result(None)))
    pid = os.getpid()
    try:
        wait([started, thread.outcome], return_when=FIRST_COMPLETED)
        if started.done():  # otherwise `join` raises the reason
            yield thread.outcome
    finally:
        if os.getpid() == pid:  # a forked child has no such thread
            worker.stop()
            try:
                thread.join(worker.grace + EXIT_AFTER_GRACE)
            except KeyboardInterrupt:
                worker.stop(hurry=True)
                thread.join(EXIT_AFTER_REPEAT)
                raise


@asynccontextmanager
async def on_this_loop(make: Callable[[], "Worker"]) -> AsyncIterator[None]:
    worker = make()
    has_started = asyncio.Event()
    serving = asyncio.create_task(worker.serve(has_started.set))
    serving.add_done_callback(lambda _: has_started.set())
    pid = os.getpid()
    try:
        await has_started.wait()
        if serving.done():
            serving.result()
        yield
    finally:
        if os.getpid() == pid:  # the worker is the parent's to stop
            worker.stop()
            await serving
