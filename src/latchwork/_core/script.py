"""Lua files, put together from their includes when first used."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from latchwork._core.lazy import OnFirstUse

Keys: TypeAlias = tuple[bytes, ...]

REPEAT_LIFE = 30
"""Seconds for which the server recognises a repeat of a request, as in base.lua."""

_SHARED = Path(__file__).with_name("lua")
_INCLUDE = re.compile(rb"^ *--! include ([\w/]+)$", re.MULTILINE)
_IMPORT = re.compile(rb"^ *--! import ([\w/]+)\n", re.MULTILINE)
_EXPORT = re.compile(rb"^function ((\w+)\.\w+)\(.*?^end\n", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(rb"^[ ]*--.*$", re.MULTILINE)


@dataclass(eq=False)
class Script:
    """The file `lua/<name>.lua` beside the module `beside`, and how to treat a call of it."""

    beside: str
    name: str
    _: KW_ONLY
    durable: bool = True
    """The caller relies on the change, so the replicas must have it."""
    repeat_on_timeout: bool = True
    """False where a first copy that arrives very late could undo something."""
    repeat: bool = True
    """False where a repeat's reply would mislead, as a second release finds nothing to release."""
    upkeep: bool = False
    """Looks after what is already stored, so it also runs on a server that has begun to evict."""
    expiring: bool = False
    """Writes keys with a TTL, which the `volatile-*` policies may evict."""
    grants: bool = False
    """Hands out a lease, so it waits while the holders put theirs back on a server that has been replaced."""
    has_gate: bool = False
    """Its last key is a gate: a list on which a thread can wait for its turn. That is absent most of the time, which
    would stall the script through a slot's move, so on a Cluster it is left out."""

    @OnFirstUse
    def source(self) -> bytes:
        modules: set[bytes] = set()
        text = _COMMENT.sub(b"", _link(_expand(Path(self.beside).with_name("lua"), self.name), modules))
        names = {module.rpartition(b"/")[2] for module in modules}
        return _streamline(text, {name for name in names if name.islower()})

    @OnFirstUse
    def in_full(self) -> tuple[bytes, bytes]:
        """The start of a command that runs it on any server."""
        return b"EVAL", self.source

    @OnFirstUse
    def by_sha(self) -> tuple[bytes, bytes]:
        """The same for a server that has run it before."""
        return b"EVALSHA", hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()


class Call(NamedTuple):
    script: Script
    keys: Keys
    args: Sequence[bytes]


def _expand(folder: Path, name: str) -> bytes:
    own = folder / f"{name}.lua"
    text = (own if own.exists() else _SHARED / own.name).read_text("utf-8").encode()
    return _INCLUDE.sub(lambda match: _expand(folder, match[1].decode()), text)


def _link(text: bytes, linked: set[bytes]) -> bytes:
    """Replace each `--! import PATH` with a local, named after the file, that holds what the file returns."""

    def define(match: re.Match[bytes]) -> bytes:
        if match[1] in linked:
            return b""
        linked.add(match[1])
        path = _SHARED.parents[1] / match[1].decode()
        module = _expand(path.parent, path.name)
        needed = b"".join(map(define, _IMPORT.finditer(module)))
        return b"%blocal %b = (function()\n%b\nend)()\n" % (needed, path.name.encode(), _IMPORT.sub(b"", module))

    return _IMPORT.sub(define, text)


def _streamline(text: bytes, modules: set[bytes]) -> bytes:
    """The server sets a script's modules up anew in every call, which would add a sixth to the cost of a send.

    So each `function module.name` is left out if nothing mentions it, and otherwise becomes a local, `module__name`.
    A class, whose name has a capital, is left as it is: its functions can also be reached through an object.
    """
    mention = re.compile(rb"\b(?:%b)\.\w+" % b"|".join(modules))
    exports = {match[1]: match[0] for match in _EXPORT.finditer(text) if match[2] in modules}
    mentions = Counter(mention.findall(text))
    while unused := [name for name in exports if mentions[name] == 1]:
        for name in unused:
            definition = exports.pop(name)
            mentions.subtract(mention.findall(definition))
            text = text.replace(definition, b"")
    local_names = {name: name.replace(b".", b"__") for name in exports}
    shebang, _, body = mention.sub(lambda match: local_names.get(match[0], match[0]), text).partition(b"\n")
    return b"%b\n%b%b" % (shebang, b"".join(b"local %b; " % name for name in local_names.values()), body)
