"""`@lw.locked`: runs each call of a function under a lock whose name comes from the arguments."""

import functools
import inspect
import re
import string
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, TypeVar, cast

from latchwork._core.checks import is_async, quoted

Function = TypeVar("Function", bound=Callable[..., Any])


def locked(
    function: Function,
    template: str,
    lock: Callable[[str], AbstractContextManager[object]],
    async_lock: Callable[[str], AbstractAsyncContextManager[object]],
) -> Function:
    awaited = is_async(function, "a @locked function")
    signature = inspect.signature(function)
    for _, field, _, _ in string.Formatter().parse(template):
        if field is not None and re.split(r"[.\[]", field)[0] not in signature.parameters:
            raise ValueError(
                f"the lock name {quoted(template)} uses {{{field}}}, and the function's parameters are: "
                + (", ".join(signature.parameters) or "none")
            )

    def name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return _Namer().vformat(template, (), bound.arguments)

    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        with lock(name(args, kwargs)):
            result = function(*args, **kwargs)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError("a plain @locked function returned a coroutine, which would run after the release")
            return result

    @functools.wraps(function)
    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        async with async_lock(name(args, kwargs)):
            return await function(*args, **kwargs)

    return cast(Function, asynchronous if awaited else plain)


class _Namer(string.Formatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        kind: Any = type(value)
        # Such an object prints as its address, so each process would take a lock of its own.
        if (kind.__format__, kind.__str__, kind.__repr__) == (object.__format__, object.__str__, object.__repr__):
            raise TypeError(f"a {kind.__name__} has no text to name a lock by; use a field of it, as in {{order.id}}")
        return super().convert_field(value, conversion)
