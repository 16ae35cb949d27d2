"""Reads, takes and restores dumps of the stored data. `writer.py` makes the data."""

import base64
import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

FOR_GOOD = timedelta(days=36_000)
LATER = datetime(2200, 1, 1, tzinfo=UTC)

# One script, so that all of the keys are of one instant.
_READ_ALL = """
local found, commands = {}, { hash = { 'HGETALL' }, zset = { 'ZRANGE', 0, -1 }, string = { 'GET' } }
for _, key in ipairs(redis.call('KEYS', '*')) do
  local kind = redis.call('TYPE', key).ok
  local command = commands[kind] or { 'LRANGE', 0, -1 }
  found[#found + 1] = { key, kind, redis.call('PTTL', key), redis.call(command[1], key, unpack(command, 2)) }
end
return found
"""
_COMMON_FIELDS = {"format", "stamp", "sweep", "pause"}


def path(version):
    return Path(__file__).with_name(f"format-{version}.json")


def load(version):
    return json.loads(path(version).read_text("utf-8"))


def take(redis):
    """Every key. Each byte is one character, so the dump can be read, and does not depend on the server's version."""
    keys = {}
    for key, kind, ttl, content in sorted(redis.eval(_READ_ALL, 0)):
        value = content.decode("latin-1") if kind == b"string" else [one.decode("latin-1") for one in content]
        if kind == b"hash":
            value = dict(sorted(zip(value[::2], value[1::2], strict=True)))
        keys[key.decode()] = {kind.decode(): value} | ({"ttl_ms": ttl} if ttl > 0 else {})
    return keys


def restore(version, redis):
    if version == 1:
        for key, payload in load(1).items():
            redis.restore(key, 0, base64.b64decode(payload))
        return
    for key, stored in load(version)["keys"].items():
        if "hash" in stored:
            redis.hset(key, mapping={_bytes(field): _bytes(value) for field, value in stored["hash"].items()})
        elif "zset" in stored:
            redis.zadd(key, dict.fromkeys(map(_bytes, stored["zset"]), 0))
        else:
            redis.set(key, _bytes(stored["string"]), px=stored.get("ttl_ms"))


def _bytes(text):
    return text.encode("latin-1")


def take_database(file):
    with closing(sqlite3.connect(file)) as database:
        return list(database.iterdump())


def restore_database(statements, file):
    with closing(sqlite3.connect(file)) as database:
        database.executescript("\n".join(statements))


def kinds(keys):
    """Pairs of a key, as docs/storage.md names it, and the name or first letter of a field or member in it."""
    found = set()
    for key, stored in keys.items():
        if not key.startswith("latchwork:"):  # a plain lock's own
            continue
        name = key.replace("latchwork:", "NS:", 1).replace("{shared}:ticks", "{queue:NAME}")
        name = re.sub(r"\{lock:\d+\}", "{lock:N}", re.sub(r"\{queue:[^}]+\}", "{queue:NAME}", name))
        name = re.sub(r"\{[^}]*\}:(plain|finished):.*", r"{TAG}:\1:", name)
        found.add((name, ""))
        if name.endswith((":order", ":losses")):  # their entries start with a lock's name, or a server's
            continue
        for entry in stored.get("hash") or stored.get("zset") or ():
            is_named = entry in _COMMON_FIELDS or (name == "NS:{queue:NAME}" and len(entry) <= 16)  # or a receipt
            found.add((name, entry if is_named else entry[:1]))
    return found
