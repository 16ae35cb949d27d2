"""Reads JSON as a type.

msgspec reads most types whole. It refuses a union whose members JSON cannot tell apart, such as two dataclasses, so a
type that has one is taken apart down to that union, where the sender's note says which member is meant.
Pydantic chooses a member by itself, so its models are taken apart only for a body in which it would choose wrongly.
"""

import datetime as dt
import itertools
import re
import typing
from abc import ABC, abstractmethod
from collections import abc
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Raw

from latchwork._messages.codec import annotations, notes
from latchwork._messages.codec.comparing import compare
from latchwork._messages.codec.notes import Tree
from latchwork._messages.codec.values import TIMES, Writer, is_pydantic, model_of

_SCALAR_BASES = (str, int, float, Decimal)
_BUILT_FROM_TEXT = (PurePath, dt.timedelta, *TIMES, *_SCALAR_BASES)
_COLLECTIONS: dict[Any, Callable[[Iterable[Any]], Any]] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    frozenset: frozenset,
    tuple: tuple,
}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)

_read_array = msgspec.json.Decoder(list[Raw]).decode
_read_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Reader(ABC):
    @abstractmethod
    def read(self, data: bytes | Raw, members: Tree) -> Any: ...

    @abstractmethod
    def members_of(self, value: Any) -> Tree:
        """What `read` must be told, for it to give back this value."""


class Readers:
    """Makes the reader of a type, and of each type inside it, for what one `Writer` writes."""

    def __init__(self, writer: Writer, *, by_field: bool = False) -> None:
        self.writer = writer
        self._by_field = by_field
        self._made: dict[str, Reader] = {}
        self._options = {"by_alias": False, "by_name": True} if writer.by_name else {}

    def of(self, kind: Any) -> Reader:
        if not (self._by_field and annotations.has_union_of_models(kind)):
            try:
                return _Whole(self._decoder(kind))
            except TypeError as error:
                if "union" not in str(error):
                    raise
        options = annotations.members(kind)
        if len(options) > 1:
            return _Union(options, self)
        (kind,) = options.values()
        kind = annotations.bare(kind)
        cls, arguments = annotations.class_of(kind), typing.get_args(kind)
        if cls in _COLLECTIONS:
            return _Items(cls, arguments, self)
        if cls in _MAPPINGS:
            return _Mapping(self._decoder(dict[arguments[0], Raw]), self.of(arguments[1]))  # type: ignore[valid-type]
        if (fields := annotations.fields(kind)) is None:
            return self.of(kind) if len(annotations.members(kind)) > 1 else _Whole(self._decoder(kind))
        if (known := self._made.get(key := f"{id(cls)} {kind!r}")) is None:
            if is_pydantic(cls):
                fields = [field for field in fields if annotations.has_union_of_models(field.type)]
            model = _PydanticModel(cls, fields) if is_pydantic(cls) else _Model(cls, fields)
            known = self._made[key] = model  # before its fields, which may lead back to it
            model.readers = {field.name: self.of(field.type) for field in fields}
        return known

    def _decoder(self, kind: Any) -> Callable[[bytes | Raw], Any]:
        if is_pydantic(kind):
            return partial(kind.model_validate_json, **self._options)
        return msgspec.json.Decoder(Any if kind is object else kind, dec_hook=self._read_other).decode

    def _read_other(self, kind: Any, value: Any) -> Any:
        """For the classes that msgspec does not know: pydantic's, paths, and subclasses of those that it does."""
        if is_pydantic(kind):
            return kind.model_validate_json(msgspec.json.encode(value), **self._options)
        if kind is object:
            return value
        if issubclass(kind, PurePath):
            return kind(msgspec.convert(value, str))
        if issubclass(kind, TIMES):
            return kind.fromisoformat(msgspec.convert(value, str))
        if issubclass(kind, dt.timedelta):
            span = msgspec.convert(value, dt.timedelta)
            return kind(days=span.days, seconds=span.seconds, microseconds=span.microseconds)
        for base in _SCALAR_BASES:
            if issubclass(kind, base):
                return kind(msgspec.convert(value, base))
        raise TypeError(f"a {annotations.name(kind)} cannot be read from JSON")


def check_readable(kind: Any) -> None:
    """Refuse a queue's type, or a member of it, if it is a class whose content cannot be known."""
    cls = annotations.class_of(kind)
    if not isinstance(cls, type) or cls is object or is_pydantic(cls) or issubclass(cls, _BUILT_FROM_TEXT):
        return
    if annotations.fields(kind) is None and isinstance(msgspec.inspect.type_info(cls), msgspec.inspect.CustomType):
        raise TypeError("use a dataclass, a TypedDict, or a msgspec, attrs or pydantic class")


def is_plain(kind: Any) -> bool:
    return (typing.get_origin(kind) or kind) in (Any, object, dict, list)


def _check_member(cls: type, meant: str | None) -> None:
    """Where the sender's type has a union and ours has not yet, another member must not be passed off as our class."""
    if meant and model_of(cls) and not re.search(rf"\b{re.escape(cls.__name__)}(?!\w)", meant):
        raise ValueError(f"it has a {meant} where a {cls.__name__} is expected")


class _Whole(Reader):
    def __init__(self, decode: Callable[[bytes | Raw], Any]) -> None:
        self._decode = decode

    def read(self, data: bytes | Raw, members: Tree) -> Any:
        value = self._decode(bytes(data) if type(data) is Raw else data)  # pydantic takes no `Raw`
        if members:
            for part, meant in notes.facts(value, members):
                _check_member(type(part), meant)
        return value

    def members_of(self, value: Any) -> Tree:
        return None


class _Union(Reader):
    def __init__(self, options: dict[str, Any], readers: Readers) -> None:
        self._types = options
        self._readers = {name: readers.of(member) for name, member in options.items()}
        self._write = readers.writer.write

    def read(self, data: bytes | Raw, members: Tree) -> Any:
        name, inner = notes.split(members)
        if name in self._readers:
            return self._readers[name].read(data, inner)
        if name is not None:
            raise ValueError(f"it has a {name} where {' | '.join(self._types)} is expected")
        *others, last = self._readers.values()  # written by another program, or before the type had this union
        for reader in others:
            try:
                return reader.read(data, members)
            except Exception:
                continue
        return last.read(data, members)

    def members_of(self, value: Any) -> Tree:
        for name, member in self._types.items():
            if member is type(value):
                return notes.with_own(name, self._readers[name].members_of(value))
        data = self._write(value)
        # Those of its own class come first, as a path, for one, also fits `str`.
        for name in sorted(
            self._types, key=lambda name: annotations.class_of(self._types[name]) not in type(value).__mro__
        ):
            reader = self._readers[name]
            try:
                inner = reader.members_of(value)
                compare(value, reader.read(data, inner), self._types[name])
            except Exception:
                continue
            return notes.with_own(name, inner)
        return None


class _Items(Reader):
    def __init__(self, cls: Any, arguments: tuple[Any, ...], readers: Readers) -> None:
        self._collect = _COLLECTIONS[cls]
        self._is_fixed = cls is tuple and arguments[-1] is not ...
        self._readers = [readers.of(one) for one in (arguments if self._is_fixed else arguments[:1])]

    def read(self, data: bytes | Raw, members: Tree) -> Any:
        _, members = notes.split(members)
        parts = enumerate(self._paired(_read_array(data)))
        return self._collect(reader.read(part, notes.branch(members, at)) for at, (reader, part) in parts)

    def members_of(self, value: Any) -> Tree:
        return notes.by_position([reader.members_of(part) for reader, part in self._paired(value)])

    def _paired(self, parts: Iterable[Any]) -> Iterable[tuple[Reader, Any]]:
        readers = self._readers if self._is_fixed else itertools.repeat(self._readers[0])
        return zip(readers, parts, strict=self._is_fixed)


class _Mapping(Reader):
    def __init__(self, read_keys: Callable[[bytes | Raw], dict[Any, Raw]], values: Reader) -> None:
        self._read_keys = read_keys
        self._values = values

    def read(self, data: bytes | Raw, members: Tree) -> Any:
        _, members = notes.split(members)
        parts = enumerate(self._read_keys(data).items())
        return {key: self._values.read(part, notes.branch(members, at, key)) for at, (key, part) in parts}

    def members_of(self, value: Any) -> Tree:
        return notes.by_key(value, [self._values.members_of(part) for part in value.values()])


class _Model(Reader):
    def __init__(self, cls: Any, fields: list[annotations.Field]) -> None:
        self._cls = cls
        self._fields = fields
        self._config = getattr(cls, "__struct_config__", None)
        self.readers: dict[str, Reader] = {}

    def read(self, data: bytes | Raw, members: Tree) -> Any:
        meant, members = notes.split(members)
        _check_member(self._cls, meant)
        found = self._parts(data)
        values = {
            field: self.readers[field.name].read(found[field.key], notes.branch(members, at, field.name))
            for at, field in enumerate(self._fields)
            if field.key in found
        }
        return self._build(values, found)

    def _build(self, values: dict[annotations.Field, Any], found: dict[str, Raw]) -> Any:
        if missing := set(getattr(self._cls, "__required_keys__", ())) - found.keys():
            raise ValueError(f"a {self._cls.__name__} lacks the required field `{min(missing)}`")
        model = self._cls(**{field.argument: value for field, value in values.items() if field.argument})
        for field, value in values.items():
            if not field.argument:
                object.__setattr__(model, field.name, value)  # even if it is frozen
        return model

    def members_of(self, value: Any) -> Tree:
        get = value.get if isinstance(value, dict) else partial(getattr, value)
        parts = {name: part for name in self.readers if (part := get(name, msgspec.UNSET)) is not msgspec.UNSET}
        branches = {name: self.readers[name].members_of(part) for name, part in parts.items()}
        return {name: branch for name, branch in branches.items() if branch} or None

    def _parts(self, data: bytes | Raw) -> dict[str, Raw]:
        config = self._config
        tag_field = config.tag_field if config else None
        if hasattr(self._cls, "_fields") or (config and config.array_like):
            keys = [field.key for field in self._fields]
            found = dict(zip([tag_field, *keys] if tag_field else keys, _read_array(data), strict=False))
        else:
            found = _read_object(data)
        if config and tag_field in found and msgspec.json.decode(found[tag_field]) != config.tag:
            raise ValueError(f"its tag is not that of {self._cls.__name__}")
        return found


class _PydanticModel(_Model):
    """Has readers only for the fields with a union. Pydantic keeps the members that it is given, and reads the rest."""

    def _build(self, values: dict[annotations.Field, Any], found: dict[str, Raw]) -> Any:
        given = {field.name: value for field, value in values.items()}
        given |= {name: msgspec.json.decode(part) for name, part in found.items() if name not in given}
        whole = given["root"] if self._cls.__pydantic_root_model__ else given
        return self._cls.model_validate(whole, strict=False, by_alias=False, by_name=True)

    def _parts(self, data: bytes | Raw) -> dict[str, Raw]:
        return {"root": Raw(bytes(data))} if self._cls.__pydantic_root_model__ else _read_object(data)
