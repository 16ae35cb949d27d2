import signal
import subprocess
import sys

import psutil
import pytest

from latchwork._cli.demo import director
from latchwork._cli.demo.cast import Cast, Stalled
from tests.support.reaper import scratch_folder
from tests.support.waiting import eventually


def processes_with(folder):
    """The demo's processes, its server included, all have this TMPDIR or work under it."""
    return [
        process.pid
        for process in psutil.process_iter(["environ", "cwd"])
        if (process.info["environ"] or {}).get("TMPDIR") == str(folder) or str(folder) in (process.info["cwd"] or "")
    ]


@pytest.mark.slow
def test_demo_observes_every_promise_and_leaves_nothing(start):
    folder = scratch_folder()
    process = start("demo", env={"TMPDIR": str(folder), "LATCHWORK_URL": ""})
    text, remarks = process.communicate(timeout=100)
    assert (process.returncode, remarks) == (0, ""), text
    assert text.count("  ok  ") == 11
    eventually(lambda: not processes_with(folder))
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_demo_leaves_nothing(start, number):
    folder = scratch_folder()
    process = start("demo", env={"TMPDIR": str(folder)})
    eventually(lambda: len(processes_with(folder)) >= 8, interval=0.1)
    process.send_signal(number)
    assert process.wait(30) == 128 + number
    assert "Traceback" not in process.stderr.read()
    eventually(lambda: not processes_with(folder))
    assert list(folder.iterdir()) == []


def test_process_that_an_interrupt_has_orphaned_ends_without_beginning(server):
    command = [sys.executable, "-m", "latchwork._cli.demo.actors", "counter", server.url, "0"]
    orphan = subprocess.run(command, input="", capture_output=True, text=True, timeout=30, check=True)
    assert (orphan.stdout, orphan.stderr) == ("", "")


def test_wrong_observation_fails_the_demo(cli, monkeypatch):
    monkeypatch.setattr(director, "_SCENES", {"A scene": lambda lw, cast: iter([(False, "it was amiss")])})
    assert "WRONG  it was amiss" in cli("demo", status=1).stdout


def test_failure_of_a_process_is_shown_at_once(server, capfd):
    with Cast(server.url) as cast:
        cast.start("no such role")
        with pytest.raises(Stalled, match="a process failed"):
            cast.expect("ready")
        assert "KeyError: 'no such role'" in capfd.readouterr().err
