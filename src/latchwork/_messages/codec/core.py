"""A queue's type, with the checks on the way in and out."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import msgspec

from latchwork._messages.codec import annotations, exact, limits, notes
from latchwork._messages.codec.comparing import compare
from latchwork._messages.codec.notes import Notes
from latchwork._messages.codec.readers import Reader, Readers, check_readable, is_plain
from latchwork._messages.codec.values import Writer, is_pydantic

_USUAL = Writer()
_BY_NAME = Writer(by_name=True)
# How to write a body, and whether to read it field by field. All but the first are for pydantic models whose usual
# JSON does not read back.
_WAYS = (
    (_USUAL, False),
    (_BY_NAME, False),
    (Writer(omit_none=True), False),
    (Writer(by_name=True, omit_none=True), False),
    (_BY_NAME, True),
)


class _Member:
    """One member of the queue's type, or all of a type that is no union."""

    def __init__(self, kind: str, type: Any) -> None:
        check_readable(type)
        self.kind = kind
        self.type = type
        self.usual = Readers(_USUAL).of(type)
        self.check_exact = exact.check_for(type)
        self._readers = {(False, False): self.usual}

    def reader(self, by_name: bool, by_field: bool) -> Reader:
        if (by_name, by_field) not in self._readers:
            self._readers[by_name, by_field] = Readers(_BY_NAME, by_field=by_field).of(self.type)
        return self._readers[by_name, by_field]


class Codec:
    """JSON cannot say which member of a union a body is, so that member's name (its kind) is stored beside it."""

    def __init__(self, type: Any) -> None:
        self._type = type
        try:
            self._members = [_Member(kind, member) for kind, member in annotations.members(type).items()]
        except (TypeError, NameError, RecursionError) as error:
            raise TypeError(f"a queue cannot carry {annotations.name(type)}: {error}") from None
        self._is_union = len(self._members) > 1
        self._by_class = {member.type: member for member in self._members}
        self._takes_any_dict = type in (dict, dict[str, Any])

    def encode(self, body: object) -> tuple[bytes, str, Any]:
        """The body's JSON, kind and notes, provided that a handler will get back just what was sent."""
        if self._type is not Any:
            member = self._by_class.get(type(body)) if self._is_union else self._members[0]
            if member and member.check_exact(body) <= limits.BODY_LIMIT:
                return _write(_USUAL, body), member.kind if self._is_union else "", None
        is_plain_json = limits.measure(body)
        if is_plain_json and (self._type is Any or (self._takes_any_dict and type(body) is dict)):
            return _write(_USUAL, body), "", None
        return self._encode_and_read_back(body, is_plain_json)

    def _encode_and_read_back(self, body: object, is_plain_json: bool) -> tuple[bytes, str, Any]:
        members, reason = self._members, None
        if self._is_union:
            # Those of its own class come first, as a path, for one, also fits `str`.
            members = sorted(members, key=lambda one: (one.type is not type(body), one.type not in type(body).__mro__))
        for writer, by_field in _WAYS:
            data = _write(writer, body)
            for member in members:
                try:
                    reader = member.reader(True, by_field) if writer.by_name else member.usual
                    inside = reader.members_of(body)
                    copy = reader.read(data, inside)
                    # Between plain JSON values `==` can be trusted, and is far quicker.
                    is_same = is_plain_json and limits.measure(copy) and copy == body
                    fields_set = None if is_same else compare(body, copy, member.type)
                except Exception as error:
                    reason = reason or _reason(error)
                    continue
                has_notes = inside or fields_set or writer.by_name
                packed = Notes(inside, fields_set, writer.by_name, by_field).pack() if has_notes else None
                return data, member.kind if self._is_union else "", packed
        expected = "a plain JSON value, as the queue has no type" if self._type is Any else annotations.name(self._type)
        raise TypeError(f"the body, a {type(body).__name__}, must be {expected}: {reason}")

    def decode(self, data: bytes, kind: str, packed: Any = None) -> Any:
        """Raises ValueError, with a reason that does not quote the body."""
        members = self._members
        if self._type is msgspec.Raw:  # the JSON as it is stored, whatever it was made from
            kind, packed = "", None
        if kind:
            # A kind that is not ours is not passed off as another, though plain JSON can show any.
            members = [one for one in members if one.kind == kind] or [one for one in members if is_plain(one.type)]
        reason = f"it is a {kind}"
        for member in members:
            try:
                if packed is None:
                    return member.usual.read(data, None)
                return _read_with_notes(member, data, notes.unpack(packed))
            except Exception as error:
                reason = _reason(error)
        expected = "JSON" if self._type is Any else annotations.name(self._type)
        raise ValueError(f"the body does not decode as {expected}: {reason}")


def codec(type: Any) -> Codec:
    if not isinstance(type, Hashable) or isinstance(type, str):
        raise TypeError(f"a queue's type must be a class or a type such as list[Order], not {type!r}")
    return _codec(type, repr(type))  # unions compare equal in any order, and order decides for a body with no kind


@lru_cache(maxsize=256)
def _codec(type: Any, _: str) -> Codec:
    return Codec(type)


def _write(writer: Writer, body: object) -> bytes:
    try:
        data = writer.write(body)
    except RecursionError:
        raise ValueError(limits.TOO_DEEP) from None
    except UnicodeError:
        raise ValueError("the body has text that is not valid Unicode") from None
    except ValueError as error:  # pydantic's, whose text may quote the body
        raise TypeError(f"a model in the body cannot be written as JSON ({type(error).__name__})") from None
    if len(data) > limits.BODY_LIMIT:
        raise ValueError(f"the body is {len(data):,} bytes as JSON; the limit is {limits.BODY_LIMIT:,}")
    return data


def _read_with_notes(member: _Member, data: bytes, given: Notes) -> Any:
    body = member.reader(given.by_name, given.by_field).read(data, given.members)
    for model, names in notes.facts(body, given.fields_set):
        if is_pydantic(type(model)):
            known = {*type(model).model_fields, *(model.model_extra or ())}
            model.model_fields_set.clear()
            model.model_fields_set.update(known.intersection(names))
    return body


def _reason(error: Exception) -> str:
    cause = error.__cause__ or error
    if type(cause).__module__.startswith("pydantic") and hasattr(cause, "errors"):  # its text quotes the input
        return "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in cause.errors())
    return str(error)
