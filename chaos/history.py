"""Events, a line each, in one file per process. One host has one monotonic clock, and that orders them all."""

import itertools
import os
import sqlite3
import time
from types import SimpleNamespace

import msgspec


def now():
    return time.clock_gettime(time.CLOCK_MONOTONIC)


class Recorder:
    """Writes without a buffer, so what was recorded survives a kill. Safe to share between threads."""

    def __init__(self, folder, who):
        self.who = who
        self._file = os.open(folder / f"{who}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def __call__(self, topic, kind, subject="", *, at=None, **details):
        event = {"topic": topic, "kind": kind, "subject": subject, "at": now() if at is None else at, "who": self.who}
        os.write(self._file, msgspec.json.encode(event | details) + b"\n")

    def close(self):
        os.close(self._file)


def read(folder, offsets=None):
    """Every event. Given the same `offsets` again, only those that are new."""
    offsets = {} if offsets is None else offsets
    for path in sorted(folder.glob("*.jsonl")):
        if path.stat().st_size == offsets.get(path):
            continue
        with path.open("rb") as lines:
            lines.seek(offset := offsets.get(path, 0))
            for line in lines:
                if not line.endswith(b"\n"):
                    break  # still being written, or torn by a kill
                offset += len(line)
                yield msgspec.json.decode(line)
        offsets[path] = offset


class History:
    """Events, sorted on disk so that a long run needs no more memory than a short one."""

    def __init__(self, events):
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE events (topic, subject, at, event)")
        rows = ((event["topic"], event["subject"], event["at"], msgspec.json.encode(event)) for event in events)
        self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
        self._db.execute("CREATE INDEX ordered ON events (topic, subject, at)")

    def events(self, topic):
        rows = self._db.execute("SELECT event FROM events WHERE topic = ? ORDER BY subject, at", [topic])
        return (SimpleNamespace(**msgspec.json.decode(event)) for (event,) in rows)

    def subjects(self, topic):
        """Each lock, message or tick, with its events in order."""
        return itertools.groupby(self.events(topic), lambda event: event.subject)

    def last_at(self, *topics):
        found = (self._db.execute("SELECT max(at) FROM events WHERE topic = ?", [topic]) for topic in topics)
        return max(rows.fetchone()[0] or 0 for rows in found)

    def close(self):
        self._db.close()
