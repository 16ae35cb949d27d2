"""A short cut for the commonest typed bodies, which need not be read back to know that they will arrive as they are.

That holds if each part is of exactly its declared class, and no class runs code of its own when it is written or read.
Any doubt leaves the body to the full check.
"""

import dataclasses
import datetime as dt
import enum
import math
import types
import typing
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from latchwork._messages.codec import annotations
from latchwork._messages.codec.limits import BODY_LIMIT

Check: TypeAlias = Callable[[Any], float]
"""Gives the least that a value's JSON can take, or `DOUBT`. So one sum says both whether it is exact and if it fits."""

DOUBT = math.inf
_MOST_LEVELS = 8


def _exactly(cls: type) -> Check:
    return lambda value: 1 if type(value) is cls else DOUBT


def _in_utc(cls: type[dt.datetime]) -> Check:
    """JSON does not hold every other offset."""
    return lambda value: 1 if type(value) is cls and value.tzinfo is dt.UTC else DOUBT


_SCALARS: dict[Any, Check] = {
    str: lambda value: len(value) if type(value) is str else DOUBT,
    int: lambda value: 1 if type(value) is int and value.bit_length() < 64 else DOUBT,
    float: lambda value: 1 if type(value) is float and value - value == 0 else DOUBT,  # neither NaN nor infinite
    Decimal: lambda value: len(str(value)) if type(value) is Decimal and value.is_finite() else DOUBT,
    dt.datetime: _in_utc(dt.datetime),
    **{cls: _exactly(cls) for cls in (bool, type(None), UUID, dt.date)},
}


def _doubt(value: object) -> float:
    return DOUBT


def check_for(kind: Any, outer: tuple[Any, ...] = ()) -> Check:
    origin, arguments, path = typing.get_origin(kind), typing.get_args(kind), (*outer, kind)
    if kind in outer or len(outer) > _MOST_LEVELS:
        return _doubt
    if origin in (typing.Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
        (check,) = (check_for(one, path) for one in arguments if one is not type(None))
        return lambda value: 1 if value is None else check(value)
    if origin is list and arguments:
        return _check_list(check_for(arguments[0], path))
    if origin is typing.Literal and all(type(one) is str for one in arguments):
        return lambda value: len(value) if type(value) is str and value in arguments else DOUBT
    if origin or not isinstance(kind, type):
        return _doubt
    if issubclass(kind, enum.Enum):
        members = {id(member) for member in kind if type(member.value) in (str, int)}
        return lambda value: 1 if id(value) in members else DOUBT
    if annotations.is_typed_dict(kind) or _only_holds_fields(kind):
        checks = _checks_of_fields(kind, path)
        return _check_typed_dict(checks) if annotations.is_typed_dict(kind) else _check_model(kind, checks)
    return _SCALARS.get(kind, _doubt)


def _checks_of_fields(cls: Any, outer: tuple[Any, ...]) -> dict[str, Check]:
    return {field.name: check_for(field.type, outer) for field in annotations.fields(cls) or ()}


def _only_holds_fields(cls: Any) -> bool:
    """Whether it is a struct or a dataclass that neither msgspec nor `getattr` can find any behaviour in."""
    if any(hasattr(cls, hook) for hook in ("__post_init__", "__getattr__")):
        return False
    if not (issubclass(cls, msgspec.Struct) or all(map(dataclasses.is_dataclass, cls.__mro__[:-1] or [cls]))):
        return False
    names = [field.name for field in annotations.fields(cls) or ()]
    attributes = [vars(base)[name] for base in cls.__mro__ for name in names if name in vars(base)]
    return (
        not any(name.startswith("_") for name in names)
        and not any("__getattribute__" in vars(base) for base in cls.__mro__[:-1])
        and all(type(one) is types.MemberDescriptorType or not hasattr(one, "__get__") for one in attributes)
    )


def _check_list(check_item: Check) -> Check:
    def check(value: Any) -> float:
        if type(value) is not list:
            return DOUBT
        size: float = 1 + len(value)
        for item in value:
            size += check_item(item)
            if size > BODY_LIMIT:  # a small body can refer to one large list a million times
                break
        return size

    return check


def _check_typed_dict(checks: dict[str, Check]) -> Check:
    def check(value: Any) -> float:
        if type(value) is not dict or len(value) != len(checks):
            return DOUBT
        size: float = 1
        for key, part in value.items():
            size += checks.get(key, _doubt)(part) if type(key) is str else DOUBT
        return size

    return check


def _check_model(cls: type, checks: dict[str, Check]) -> Check:
    fields, unset = list(checks.items()), object()

    def check(value: Any) -> float:
        if type(value) is not cls:
            return DOUBT
        size: float = 1
        for name, check_field in fields:
            size += check_field(getattr(value, name, unset))
        return size

    return check
