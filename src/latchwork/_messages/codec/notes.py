"""What JSON cannot say about a body, and is stored beside it.

Facts about the parts of a body are kept in a `Tree` that has the body's shape, less the branches with nothing to say. A
dict in it goes by the names of fields or keys, a list by position, and a part with a fact of its own has that
under `OWN`, and the rest under `PARTS`.
"""

import base64
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import msgspec

from latchwork._messages.codec.values import model_of

Tree: TypeAlias = dict[str, Any] | list[Any] | None

OWN = "$"
PARTS = "*"

_COMPRESSED_FROM = 500
_LIMIT = 60_000  # a record has two bytes for the length of its details


class Notes(msgspec.Struct, omit_defaults=True):
    members: Any = None
    """A `Tree` with, for each union inside the body, the name of the member that is meant."""
    fields_set: Any = None
    """A `Tree` with the `model_fields_set` of each pydantic model that would otherwise arrive with another."""
    by_name: bool = False
    """Pydantic models are written with the names of their fields, as their aliases do not read back."""
    by_field: bool = False
    """They are also read field by field, as pydantic would choose another member of a union inside them."""

    def pack(self) -> Any:
        """For the record: as they are, or as text if they are so long that they are compressed."""
        data = msgspec.json.encode(self)
        if len(data) < _COMPRESSED_FROM:
            return self
        text = base64.b64encode(zlib.compress(data)).decode()
        if len(text) > _LIMIT:
            raise ValueError("the body has too many models with differing types or set fields; split it up")
        return text


def unpack(packed: Any) -> Notes:
    if isinstance(packed, str):
        return msgspec.json.decode(zlib.decompress(base64.b64decode(packed)), type=Notes)
    return msgspec.convert(packed, Notes)


def by_position(branches: list[Tree]) -> Tree:
    return branches if any(branches) else None


def by_key(keys: Iterable[Any], branches: list[Tree]) -> Tree:
    """Names hold when a `TypedDict` gains or loses a key. For a large dict, positions take far less room."""
    if not any(branches):
        return None
    keys = list(keys)
    if len(keys) > 100 or OWN in keys or any(type(key) is not str for key in keys):
        return branches
    return {key: branch for key, branch in zip(keys, branches, strict=True) if branch}


def branch(tree: Tree, position: int, key: Any = None) -> Any:
    if isinstance(tree, list):
        return tree[position] if position < len(tree) else None
    return tree.get(key) if tree and isinstance(key, str) else None


def with_own(fact: Any, parts: Tree) -> Tree:
    return {OWN: fact, PARTS: parts} if parts else {OWN: fact}


def split(tree: Tree) -> tuple[Any, Tree]:
    """The fact about a part itself, if there is one, and the tree for what is inside it."""
    return (tree[OWN], tree.get(PARTS)) if isinstance(tree, dict) and OWN in tree else (None, tree)


def facts(value: Any, tree: Tree) -> Iterator[tuple[Any, Any]]:
    """Each part of a body about which the tree has a fact, with that fact."""
    fact, tree = split(tree)
    if fact is not None:
        yield value, fact
    if not tree:
        return
    parts: Iterable[tuple[Any, Any]] = ()
    if model := model_of(type(value)):
        parts = zip(model.names, model.values(value), strict=True)
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, Iterable) and not isinstance(value, (set, frozenset)):
        parts = ((None, part) for part in value)
    for position, (key, part) in enumerate(parts):
        yield from facts(part, branch(tree, position, key))
