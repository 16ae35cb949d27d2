"""Follows docs/tutorial.md as its reader does, and compares what appears with what the page shows."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import docs
from tests.support.reaper import launch
from tests.support.waiting import eventually

PAGE = (docs.ROOT / "docs/tutorial.md").read_text("utf-8")
BLOCKS = re.findall(r'^```(python|console|text)(?: title="([^"]+)")?\n(.*?)^```$', PAGE, re.MULTILINE | re.DOTALL)
FILES = {
    "shop.py": "shop.py",
    "Add to shop.py": "shop.py",
    "stocktake.py": "stocktake.py",
    "test_shop.py": "test_shop.py",
}


def pattern(shown):
    """A time, a duration or a process id matches any other, and a line of dots matches any lines.

    Late in the day, a time falls on the next one, and is then shown with its date and a T.
    """
    varying = r"\d[\d-]+ [\d:,]{12}|\d\d:\d\d:\d\d|(?<=in )[\d.ms]+|(?<=process )\d+"
    lines = []
    for line in shown.splitlines():
        fixed = [re.sub(r"(\\ )+", " +", re.escape(part)) for part in re.split(varying, line)]
        lines.append(r"(?:.*\n)*?" if line == "..." else r"\d[\d:,. msT-]*".join(fixed) + r" *\n")
    return "".join(lines)


class Reader:
    def __init__(self, directory):
        self.directory, self.workers = directory, {}
        self.log = directory / "workers.log"
        self.log.touch()
        self.seen = 0
        self.environment = {
            **os.environ,
            "LATCHWORK_URL": re.search(r"export LATCHWORK_URL=(\S+)", PAGE)[1],
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
        }

    def save(self, name, code):
        with (self.directory / name).open("a") as file:
            file.write(code + "\n\n")

    def run(self, command, shown):
        done = subprocess.run(
            ["sh", "-c", command], cwd=self.directory, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert re.fullmatch(pattern(shown), done.stdout), done.stdout

    def start_worker(self, terminal, command):
        self.stop_worker(terminal)
        with self.log.open("a") as log:
            self.workers[terminal] = launch(
                shlex.split(command), cwd=self.directory, env=self.environment, stdout=log, stderr=log
            )

    def stop_worker(self, terminal):
        if worker := self.workers.pop(terminal, None):
            worker.send_signal(signal.SIGINT)
            assert worker.wait(60) == 0

    def watch_workers(self, shown):
        found = eventually(lambda: re.compile(pattern(shown)).search(self.log.read_text(), self.seen), 60)
        self.seen = found.end()


@pytest.fixture
def reader(tmp_path):
    reader = Reader(tmp_path)
    yield reader
    print(reader.log.read_text())
    for terminal in list(reader.workers):
        reader.stop_worker(terminal)


def test_each_step_shows_what_the_page_says(reader):
    for kind, title, text in BLOCKS:
        if kind == "python":
            reader.save(FILES[title], text)
        elif kind == "text":
            reader.watch_workers(text)
        else:
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                if title:
                    reader.start_worker(title, command)
                    reader.watch_workers(shown)
                else:
                    reader.run(command, shown)

    ticks = re.findall(r"(\S+) unpaid orders", reader.log.read_text())
    assert len(set(ticks)) == len(ticks) >= 2
