"""The three places where a worker runs: in the foreground, on a thread, and on the caller's event loop."""

import asyncio
import contextvars
import itertools
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager

from latchwork._worker.worker import Worker

_EXIT_WITHIN = 2


async def foreground(make: Callable[[], Worker]) -> None:
    worker = make()
    with _stopped_by_signals(worker):
        await worker.serve()


@contextmanager
def on_a_thread(make: Callable[[], Worker]) -> Iterator[None]:
    started: Future[Worker] = Future()

    async def serve() -> None:
        try:
            worker = make()
            await worker.serve(lambda: started.set_result(worker))
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    def stop(*, hurry: bool) -> None:
        started.add_done_callback(lambda _: None if started.exception() else started.result().stop(hurry=hurry))

    context = contextvars.copy_context()
    thread = threading.Thread(target=lambda: context.run(asyncio.run, serve()), name="latchwork-worker", daemon=True)
    thread.start()
    pid = os.getpid()
    try:
        started.result()
        yield
    finally:
        if os.getpid() == pid:  # a forked child has no such thread
            stop(hurry=False)
            try:
                thread.join()
            except KeyboardInterrupt:
                stop(hurry=True)
                thread.join(_EXIT_WITHIN)
                raise


@asynccontextmanager
async def on_this_loop(make: Callable[[], Worker]) -> AsyncIterator[None]:
    worker = make()
    has_started = asyncio.Event()
    serving = asyncio.create_task(worker.serve(has_started.set))
    serving.add_done_callback(lambda _: has_started.set())
    try:
        await has_started.wait()
        if serving.done():
            serving.result()
        yield
    finally:
        worker.stop()
        await serving


@contextmanager
def _stopped_by_signals(worker: Worker) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = itertools.count()  # counts in one step, as a signal can interrupt the handler of the one before

    # Not through the loop, which a handler may be blocking.
    def stop(number: int, frame: object) -> None:
        is_repeat = next(earlier) > 0
        worker.stop(hurry=is_repeat)
        if is_repeat:
            # Never called off: the loop's executor, or a task that ignores cancelling, can hold up the exit later on.
            timer = threading.Timer(_EXIT_WITHIN, os._exit, [128 + number])
            timer.daemon = True
            timer.start()

    before = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
