"""Checks of the names, counts, choices and functions that users pass."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar
from uuid import UUID

Id: TypeAlias = str | int | UUID

NAME_LIMIT = 1024

_Choice = TypeVar("_Choice", bound=str)


def name_bytes(value: str, what: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    try:
        encoded = value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} is not valid Unicode") from None
    return encoded if 0 < len(encoded) <= NAME_LIMIT else key_bytes(encoded, what)


def key_bytes(value: str | bytes, what: str) -> bytes:
    if not isinstance(value, bytes):
        return name_bytes(value, what)
    if not value:
        raise ValueError(f"{what} must not be empty")
    if len(value) > NAME_LIMIT:
        raise ValueError(f"{what} is {len(value):,} bytes long; the limit is {NAME_LIMIT:,}")
    return value


def id_bytes(value: Id, what: str = "id") -> bytes:
    if isinstance(value, str):
        return name_bytes(value, what)
    if isinstance(value, bool) or not isinstance(value, (int, UUID)):
        raise TypeError(f"{what} must be a str, int or UUID, not {type(value).__name__}")
    return name_bytes(str(int(value)) if isinstance(value, int) else str(value), what)


def count(value: int, what: str, *, least: int, most: int = 10**9) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be an int, not {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{what} must be from {least} to {most:,}, not {value}")
    return value


def choice(value: str, what: str, options: tuple[_Choice, ...]) -> _Choice:
    typed = value.strip().lower() if isinstance(value, str) else value
    for option in options:
        if option == typed:
            return option
    raise ValueError(f"{what} must be one of {', '.join(map(quoted, options))}, not {value!r}")


def is_async(function: Callable[..., Any], what: str) -> bool:
    """Check that calling `function` does its work, and tell whether the call must be awaited."""
    if not callable(function):
        raise TypeError(f"{what} must be a function, not {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{what} must not be a generator: calling one runs none of its code")
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def accepts(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    return True


def quoted(text: str | bytes) -> str:
    """Show a user's text in an error or a log line, with its control characters escaped."""
    shown = bytes.__repr__(text)[1:] if isinstance(text, bytes) else str.__repr__(text)  # not an enum's own
    return f'"{shown[1:-1]}"'
