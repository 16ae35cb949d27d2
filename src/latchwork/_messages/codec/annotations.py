"""Takes type annotations apart."""

import dataclasses
import types
import typing
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from latchwork._messages.codec.values import is_pydantic


class Field(NamedTuple):
    name: str
    type: Any
    key: str
    """What it is called in JSON."""
    argument: str | None
    """What the class's constructor calls it, if that takes it."""


def members(kind: Any) -> dict[str, Any]:
    """The members of a union by the names under which they are stored. Any other type is its own only member."""
    found = list(dict.fromkeys(_flattened(kind)))
    names = list(map(name, found))
    named = {short if names.count(short) == 1 else repr(one): one for short, one in zip(names, found, strict=True)}
    if len(named) < len(found):
        raise TypeError("two members of a union have the same module and name")
    return named


def _flattened(kind: Any) -> Iterator[Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if type(kind).__name__ == "TypeAliasType":
        yield from _flattened(kind.__value__)
    elif origin in (typing.Union, types.UnionType):
        for argument in arguments:
            yield from _flattened(argument)
    elif origin is typing.Annotated and len(inner := list(_flattened(arguments[0]))) > 1:
        yield from inner
    else:
        yield kind


def bare(kind: Any) -> Any:
    """Without `Annotated`, `Final` and `NewType`."""
    origin = typing.get_origin(kind)
    if origin in (typing.Annotated, typing.Final):
        return bare(typing.get_args(kind)[0])
    return bare(kind.__supertype__) if isinstance(kind, typing.NewType) else kind


def class_of(kind: Any) -> Any:
    return typing.get_origin(bare(kind)) or bare(kind)


def name(kind: Any) -> str:
    if typing.get_origin(kind) is typing.Annotated:
        kind = typing.get_args(kind)[0]
    if arguments := typing.get_args(kind):
        is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
        names = list(map(name, arguments))
        return " | ".join(names) if is_union else f"{name(typing.get_origin(kind))}[{', '.join(names)}]"
    return str(getattr(kind, "__name__", kind))


def is_typed_dict(kind: Any) -> bool:
    return hasattr(kind, "__required_keys__")


@lru_cache(maxsize=1024)
def fields(kind: Any) -> list[Field] | None:
    """Of a class that declares its fields, with a generic one's arguments filled in. None for any other type."""
    cls = class_of(kind)
    if is_pydantic(cls):
        return [Field(name, field.annotation, name, name) for name, field in cls.model_fields.items()]
    if dataclasses.is_dataclass(cls):
        found = [(one.name, one.name, one.name if one.init else None) for one in dataclasses.fields(cls)]
    elif hasattr(cls, "__attrs_attrs__"):
        found = [(one.name, one.name, one.alias if one.init else None) for one in cls.__attrs_attrs__]
    elif hasattr(cls, "__struct_fields__"):
        found = [(one.name, one.encode_name, one.name) for one in msgspec.structs.fields(cls)]
    elif is_typed_dict(cls) or hasattr(cls, "_fields"):
        found = [(name, name, name) for name in getattr(cls, "_fields", cls.__annotations__)]
    else:
        return None
    hints = typing.get_type_hints(cls, include_extras=True)
    given = dict(zip(getattr(cls, "__parameters__", ()), typing.get_args(bare(kind)), strict=False))
    return [Field(name, _filled(hints.get(name, Any), given), key, argument) for name, key, argument in found]


def _filled(kind: Any, given: dict[Any, Any]) -> Any:
    if typing.get_origin(kind) in (typing.Required, typing.NotRequired):
        return _filled(typing.get_args(kind)[0], given)
    if isinstance(kind, typing.TypeVar):
        return given.get(kind, kind.__bound__ or Any)
    if not isinstance(kind, type) and (variables := getattr(kind, "__parameters__", ())):
        return kind[tuple(_filled(variable, given) for variable in variables)]
    return kind


def has_union_of_models(kind: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether some part of a value of this type may be of either of two classes with fields, or of two collections."""
    if kind in seen:
        return False
    options = [bare(member) for member in members(kind).values() if class_of(member) is not typing.Literal]
    insides = [[field.type for field in fields(option) or ()] or typing.get_args(option) for option in options]
    return sum(map(bool, insides)) > 1 or any(
        has_union_of_models(part, (*seen, kind)) for inside in insides for part in inside
    )


def allows_anything(kind: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether some part of a value of this type has no declared type, short of the fields of a model inside it."""
    if kind in seen:
        return False
    if (kind := bare(kind)) in (Any, object, dict, list):
        return True
    if type(kind).__name__ == "TypeAliasType":
        inner = [kind.__value__]
    else:
        inner = [one.type for one in fields(kind) or ()] if is_typed_dict(kind) else list(typing.get_args(kind))
    return any(allows_anything(one, (*seen, kind)) for one in inner)
