"""A blocking face for async objects, so that one plain test body serves `Client` and `AsyncClient`."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import threading


class BackgroundLoop:
    """An event loop on a thread of its own, until its `with` block ends.

    Each calling thread is served by one long-lived task, so a task's identity and context last as a thread's do.
    """

    def __init__(self):
        self._callers = threading.local()
        started = concurrent.futures.Future()
        self.thread = threading.Thread(target=lambda: asyncio.run(self._main(started)), daemon=True)
        self.thread.start()
        self.loop = started.result()

    def call(self, function, /, *args, **kwargs):
        """Call `function` in this thread's task, await the result if it is awaitable, and return it."""
        __tracebackhide__ = True
        if not hasattr(self._callers, "jobs"):
            self._callers.jobs, self._callers.task = asyncio.run_coroutine_threadsafe(self._hire(), self.loop).result()
        outcome = concurrent.futures.Future()
        job = functools.partial(function, *args, **kwargs)
        self.loop.call_soon_threadsafe(self._callers.jobs.put_nowait, (job, outcome))
        try:
            return outcome.result()
        finally:
            if not outcome.done():  # the caller was interrupted, and its next call must not queue behind this one
                self.loop.call_soon_threadsafe(self._callers.task.cancel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self._closing.set)
        self.thread.join(20)
        assert not self.thread.is_alive(), "a task on the background loop would not end"

    async def _main(self, started):
        self._closing = asyncio.Event()
        self._tasks = []
        started.set_result(asyncio.get_running_loop())
        await self._closing.wait()

    async def _hire(self):
        jobs = asyncio.Queue()
        self._tasks.append(asyncio.create_task(self._serve(jobs), context=contextvars.Context()))
        return jobs, self._tasks[-1]

    async def _serve(self, jobs):
        __tracebackhide__ = True
        while not self._closing.is_set():
            try:
                job, outcome = await jobs.get()
            except asyncio.CancelledError:
                continue  # the caller's thread cannot be interrupted: `Blocking.__exit__` passes this on
            try:
                result = job()
                outcome.set_result(await result if inspect.isawaitable(result) else result)
            except BaseException as error:
                outcome.set_exception(error)


class Blocking:
    """Stands for `wrapped`, which lives on a `BackgroundLoop`.

    Calls block until their result is there, `with` is `async with`, `for` is `async for`, and async objects that come
    back are wrapped in turn. Code that runs on the loop itself, such as an async handler, gets the real methods.
    """

    def __init__(self, wrapped, background):
        self.wrapped = wrapped
        self._background = background

    def __getattr__(self, name):
        value = getattr(self.wrapped, name)
        if threading.current_thread() is self._background.thread:
            return value
        return functools.partial(self._call, value) if inspect.isroutine(value) else self._wrap(value)

    def __enter__(self):
        return self._call(self.wrapped.__aenter__)

    def __exit__(self, kind, error, traceback):
        def leave():
            if error is None and asyncio.current_task().cancelling():
                # An async block would have been interrupted by now.
                return self.wrapped.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)
            return self.wrapped.__aexit__(kind, error, traceback)

        return self._call(leave)

    def __iter__(self):
        iterator, end = self._background.call(aiter, self.wrapped), object()
        while (item := self._call(anext, iterator, end)) is not end:
            yield item

    def __eq__(self, other):
        return self.wrapped == _unwrap(other)

    def __hash__(self):
        return hash(self.wrapped)

    def __repr__(self):
        return repr(self.wrapped)

    def _call(self, function, /, *args, **kwargs):
        __tracebackhide__ = True
        kwargs = {name: _unwrap(value) for name, value in kwargs.items()}
        return self._wrap(self._background.call(function, *map(_unwrap, args), **kwargs))

    def _wrap(self, value):
        if type(value) is list:
            return [self._wrap(item) for item in value]
        return Blocking(value, self._background) if _is_async(type(value)) else value


def _unwrap(value):
    return value.wrapped if isinstance(value, Blocking) else value


@functools.cache
def _is_async(kind):
    if hasattr(kind, "__aenter__") or hasattr(kind, "__aiter__"):
        return True
    public = [member for name, member in inspect.getmembers(kind) if not name.startswith("_")]
    return kind.__module__.startswith("latchwork") and any(map(inspect.iscoroutinefunction, public))
