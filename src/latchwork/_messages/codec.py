"""Bodies to JSON and back, checked against the queue's type both ways."""

import datetime as dt
import decimal
import itertools
import re
import types
import typing
import uuid
from functools import lru_cache
from typing import Any

import msgspec

BODY_LIMIT = 4 * 1024 * 1024
DEPTH_LIMIT = 200

_NOT_BRACKETS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[^"\[\]{}]++')
_EXACT = (bytes, bytearray, dt.datetime, dt.date, dt.time, dt.timedelta, decimal.Decimal, uuid.UUID)


def _is_pydantic(kind: object) -> bool:
    return hasattr(kind, "model_validate_json")


def _encode_other(value: Any) -> Any:
    if _is_pydantic(value):
        return msgspec.Raw(value.model_dump_json(by_alias=True, round_trip=True))
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def _decode_other(kind: Any, value: Any) -> Any:
    if _is_pydantic(kind):
        return kind.model_validate_json(msgspec.json.encode(value))
    raise TypeError(f"a {_name(kind)} cannot be read from JSON")


_encode = msgspec.json.Encoder(enc_hook=_encode_other).encode


class Codec:
    """JSON cannot say which member of a union a body is, so that member's name (its kind) is stored beside it."""

    def __init__(self, type: Any) -> None:
        self._type = type = getattr(type, "__value__", type)  # through a `type` statement's alias
        is_union = typing.get_origin(type) in (typing.Union, types.UnionType)
        try:
            self._members = [
                (_name(member) if is_union else "", member, _decoder(member))
                for member in (typing.get_args(type) if is_union else [type])
            ]
        except (TypeError, NameError) as error:
            raise TypeError(f"a queue cannot carry {_name(type)}: {error}") from None

    def encode(self, body: object) -> tuple[bytes, str]:
        """The body's JSON and kind, provided that a handler will get back just what was sent."""
        try:
            data = _encode(body)
        except RecursionError:
            raise ValueError(f"the body nests deeper than {DEPTH_LIMIT} levels, or contains itself") from None
        except UnicodeError:
            raise ValueError("the body has text that is not valid Unicode") from None
        if len(data) > BODY_LIMIT:
            raise ValueError(f"the body is {len(data):,} bytes as JSON; the limit is {BODY_LIMIT:,}")
        if len(data) > 2 * DEPTH_LIMIT:
            _check_depth(data)
        reason = "it would not come back from JSON as it is (a NaN, a key that is no string, or another type)"
        for kind, member, decode in self._members:
            try:
                decoded = decode(data)
            except Exception as error:
                if len(self._members) == 1 or type(body) is member:
                    reason = _reason(error)
                continue
            if decoded == body or (self._type is not Any and _is_alike(decoded, body)):
                return data, kind
        expected = "a plain JSON value, as the queue has no type" if self._type is Any else _name(self._type)
        raise TypeError(f"the body, a {type(body).__name__}, must be {expected}: {reason}")

    def decode(self, data: bytes, kind: str) -> Any:
        """Raises ValueError, with a reason that does not quote the body."""
        members = self._members
        if kind and len(members) > 1:
            # A kind that is not ours is not passed off as another.
            members = [member for member in members if member[0] == kind]
        reason = f"it is a {kind}"
        for _, _, decode in members:
            try:
                return decode(data)
            except Exception as error:
                reason = _reason(error)
        raise ValueError(f"the body does not decode as {'JSON' if self._type is Any else _name(self._type)}: {reason}")


def codec(type: Any) -> Codec:
    return _codec(type, repr(type))  # unions compare equal in any order, and order decides for a body with no kind


@lru_cache(maxsize=256)
def _codec(type: Any, _: str) -> Codec:
    return Codec(type)


def _decoder(kind: Any) -> Any:
    if _is_pydantic(kind):
        return kind.model_validate_json
    info = msgspec.inspect.type_info(kind)
    if isinstance(info, msgspec.inspect.CustomType) and info.cls is not object:
        raise TypeError("use a dataclass, a TypedDict, or a msgspec, attrs or pydantic class")
    return msgspec.json.Decoder(Any if kind is object else kind, dec_hook=_decode_other).decode


def _is_alike(decoded: object, body: object) -> bool:
    """For classes that do not compare by value, or that have private state."""

    def plain(value: object) -> Any:
        return msgspec.to_builtins(value, builtin_types=_EXACT, enc_hook=lambda model: model.model_dump())

    return type(decoded) is type(body) and _same(plain(decoded), plain(body))


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, dt.datetime) and isinstance(b, dt.datetime):
        return a.timestamp() == b.timestamp()  # in a repeated hour, == is false across zones
    return bool(a == b)


def _check_depth(data: bytes) -> None:
    if data.count(b"[") + data.count(b"{") > DEPTH_LIMIT:
        steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", data))
        if max(itertools.accumulate(steps), default=0) > DEPTH_LIMIT:
            raise ValueError(f"the body nests deeper than {DEPTH_LIMIT} levels")


def _reason(error: Exception) -> str:
    cause = error.__cause__ or error
    if type(cause).__module__.startswith("pydantic") and hasattr(cause, "errors"):  # its text quotes the input
        return "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in cause.errors())
    return str(error)


def _name(kind: Any) -> str:
    if typing.get_origin(kind) is typing.Annotated:
        kind = typing.get_args(kind)[0]
    if arguments := typing.get_args(kind):
        is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
        names = list(map(_name, arguments))
        return " | ".join(names) if is_union else f"{_name(typing.get_origin(kind))}[{', '.join(names)}]"
    return str(getattr(kind, "__name__", kind))
