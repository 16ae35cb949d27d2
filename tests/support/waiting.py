"""Waiting for a condition, instead of sleeping for luck."""

import asyncio
import inspect
import time


class WaitedInVain(AssertionError):
    pass


def eventually(condition, timeout=20, *, interval=0.01, ignoring=()):
    """Call `condition` until it returns something true, and return that. Errors in `ignoring` count as false."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        _check_deadline(deadline, timeout, condition, last)
        time.sleep(interval)


async def eventually_async(condition, timeout=20, *, interval=0.01):
    """`eventually` for async tests: the loop keeps running, and `condition` may return an awaitable."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        last = condition()
        if last := await last if inspect.isawaitable(last) else last:
            return last
        _check_deadline(deadline, timeout, condition, last)
        await asyncio.sleep(interval)


def _check_deadline(deadline, timeout, condition, last):
    __tracebackhide__ = True
    if time.monotonic() > deadline:
        raise WaitedInVain(f"{getattr(condition, '__qualname__', condition)} still gave {last!r} after {timeout} s")
