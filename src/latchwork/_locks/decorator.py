"""`@lw.locked`: runs each call of a function under locks whose names come from the arguments."""

import asyncio
import functools
import inspect
import re
import string
from collections.abc import Callable, Mapping, MappingView, Sequence, Set
from concurrent import futures
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import PurePath
from typing import Any, TypeVar, cast

from latchwork._core.checks import check_ran, is_async, quoted
from latchwork._locks.lock import AsyncLock, FairLock, Lock
from latchwork._locks.options import Options
from latchwork._locks.several import AsyncMultiLock, MultiLock
from latchwork._redis.session import Hub

Function = TypeVar("Function", bound=Callable[..., Any])

_WHAT = "a @locked function"
_WAYS_TO_CLOSE = ("close", "aclose", "release", "shutdown", "terminate", "cleanup", "disconnect")
_QUOTED = re.compile(r"""(['"])(?:\\.|[^\\])*?\1""")


def locked(hub: Hub, templates: Sequence[str], options: Options, function: Function) -> Function:
    awaited = is_async(function, _WHAT)
    signature = inspect.signature(function)
    for template in templates:
        _check_fields(template, signature)

    def lock_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        names = [_NameFormatter().vformat(template, (), bound.arguments) for template in templates]
        if len(names) > 1:
            return (AsyncMultiLock if awaited else MultiLock)(hub, names, options)
        return (AsyncLock if awaited else Lock)(hub, FairLock(hub.prefix, names[0], options))

    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        with lock_for(args, kwargs):
            result = function(*args, **kwargs)
            _check_result(result, awaited=False)
            if isinstance(result, futures.Future):  # the work goes on elsewhere, and needs the lock until it ends
                futures.wait([result])
            return result

    @functools.wraps(function)
    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        async with lock_for(args, kwargs):
            result = await function(*args, **kwargs)
            _check_result(result, awaited=True)
            if isinstance(result, (asyncio.Future, futures.Future)):
                await asyncio.wait([asyncio.wrap_future(result)])
            return result

    return cast(Function, asynchronous if awaited else plain)


def _check_fields(template: str, signature: inspect.Signature) -> None:
    for _, field, _, _ in string.Formatter().parse(template):
        if field is not None and re.split(r"[.\[]", field)[0] not in signature.parameters:
            raise ValueError(
                f"the lock name {quoted(template)} uses {{{field}}}, and the function's parameters are: "
                + (", ".join(signature.parameters) or "none")
            )


def _check_result(result: object, *, awaited: bool) -> None:
    check_ran(result, _WHAT, awaited=awaited)
    if isinstance(result, (map, filter)):
        raise TypeError(f"{_WHAT} returned a lazy {type(result).__name__}, which would run unlocked; return a list")
    if _is_unentered(result):
        raise TypeError(
            f"{_WHAT} returned a {type(result).__name__}, a context manager whose block would run unlocked; "
            "take the lock inside that, or use `with lw.lock(...)` around the block"
        )


def _is_unentered(result: object) -> bool:
    """Whether it is a context manager whose work is yet to begin, as against a file or the like, which is open."""
    if not isinstance(result, (AbstractContextManager, AbstractAsyncContextManager)):
        return False
    # Up to Python 3.12 a path can be entered, to no effect.
    return not isinstance(result, PurePath) and not any(hasattr(result, name) for name in _WAYS_TO_CLOSE)


class _NameFormatter(string.Formatter):
    """Refuses a value whose text can differ between processes, each of which would then take a lock of its own."""

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        _check_text(value, format if conversion is None else str if conversion == "s" else repr)
        return super().convert_field(value, conversion)


def _check_text(value: object, show: Callable[[Any], str]) -> None:
    kind = type(value)
    if isinstance(value, (str, bytes, int, PurePath)):
        return
    if kind in (list, tuple):
        for item in cast(list[object], value):
            _check_text(item, repr)
        return
    # Whatever an object holds, an address or the braces and commas of a set or dict show in its text. The strings that
    # it quotes may say anything.
    text = _QUOTED.sub("", show(value))
    if re.search(rf" at 0x[0-9a-f]+|{id(value)}|{id(value):x}", text, re.IGNORECASE):
        raise TypeError(
            f"a {kind.__name__} has no text to name a lock by, as it prints with a memory address; "
            "use a field of it, as in {order.id}"
        )
    is_unordered = isinstance(value, (Set, Mapping, MappingView)) and kind.__str__ is object.__str__
    if is_unordered or re.search(r"\{.*, .*\}", text, re.DOTALL):
        raise TypeError(
            f"a {kind.__name__} cannot name a lock, as equal sets and dicts can print in different orders; "
            "pass a sorted list, or use one field, as in {order.id} or {order[id]}"
        )
