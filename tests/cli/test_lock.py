"""`latchwork lock`, as a real process."""

import signal
import subprocess
import sys

import psutil
import pytest

from tests.cli.terminal import Terminal
from tests.support.processes import has_ended
from tests.support.waiting import eventually

# A command, a child and a daemon that has left the session, none of which heeds SIGTERM.
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    if not os.fork():
        os.setsid()
        if os.fork():
            os._exit(0)
os.write(1, b"%d\\n" % os.getpid())
time.sleep(60)
"""

# The handler prints nothing, as it may run inside another `print`.
COUNTS_CTRL_C = """
import signal, time
got = []
signal.signal(signal.SIGINT, lambda *_: got.append(1))
print("hello", open("/dev/tty").readline().strip())
while not got:
    time.sleep(0.01)
print("caught")
input()
time.sleep(0.3)
print("times:", len(got))
"""


def stubborn(start, *options):
    process = start("lock", "a", "--ttl", "4s", *options, "--", sys.executable, "-c", STUBBORN)
    return process, [int(process.stdout.readline()) for _ in range(3)]


def survivors_at_takeover(client, pids):
    with client.lock("a", wait=30):
        return [pid for pid in pids if not has_ended(pid)]


def test_command_gets_the_token_and_stdin_and_its_status_is_passed_on(start, client):
    process = start("lock", "a", "--", "sh", "-c", "echo $LATCHWORK_TOKEN; cat; exit 7", stdin=subprocess.PIPE)
    assert int(process.stdout.readline()) == client.lock("a").status().holders[0].token
    assert process.communicate("hello") == ("hello", "")
    assert process.returncode == 7
    assert client.locks() == []


def test_lease_is_kept_beyond_its_ttl(start):
    process = start("lock", "a", "--ttl", "3", "--", "sleep", "3.2")
    assert (process.communicate(), process.returncode) == (("", ""), 0)


def test_busy_lock_exits_75_and_runs_nothing(cli, client, tmp_path):
    with client.lock("a"):
        result = cli("lock", "a", "--wait", "0", "--", "touch", tmp_path / "ran", status=75)
    assert "held by" in result.stderr
    assert not (tmp_path / "ran").exists()


def test_readers_share(cli, client):
    with client.lock("a", shared=True):
        cli("lock", "a", "--shared", "--wait", "0", "--", "true")


@pytest.mark.parametrize(
    ("command", "status"), [(["no-such-program"], 127), (["/dev/null"], 126), (["sh", "-c", "kill -9 $$"], 137)]
)
def test_statuses_are_those_of_a_shell(cli, command, status):
    cli("lock", "a", "--", *command, status=status)


def test_signals_are_passed_on(start):
    script = "trap 'echo int' INT; trap 'echo usr1' USR1; trap 'exit 3' TERM; echo up; while :; do sleep 0.05; done"
    process = start("lock", "a", "--", "sh", "-c", script)
    assert process.stdout.readline() == "up\n"
    for number, answer in {signal.SIGINT: "int\n", signal.SIGUSR1: "usr1\n"}.items():
        process.send_signal(number)
        assert process.stdout.readline() == answer
    process.terminate()
    assert process.wait(30) == 3


def test_terminated_waiter_leaves_the_line(start, client):
    with client.lock("a"):
        process = start("lock", "a", "--", "true")
        eventually(lambda: client.lock("a").status().waiting)
        process.terminate()
        assert process.wait(30) == 143
        assert client.lock("a").status().waiting == 0


def test_children_do_not_outlive_the_lock(start):
    process = start("lock", "a", "--", "sh", "-c", "sleep 60 & echo $!")
    output, remarks = process.communicate(timeout=30)
    assert has_ended(int(output))
    assert process.returncode == 0
    assert "left running" in remarks


def test_nothing_outlives_a_killed_latchwork(start, client):
    process, pids = stubborn(start)
    process.kill()
    assert survivors_at_takeover(client, pids) == []


def test_nothing_outlives_a_killed_guard(start, client):
    process, pids = stubborn(start)
    (guard,) = psutil.Process(process.pid).children()
    guard.kill()
    assert survivors_at_takeover(client, pids) == []
    assert process.wait(30) == 137


def test_nothing_outlives_the_lease_of_a_frozen_latchwork(start, client):
    process, pids = stubborn(start)
    process.send_signal(signal.SIGSTOP)
    assert survivors_at_takeover(client, pids) == []
    process.send_signal(signal.SIGCONT)
    assert process.wait(30) == 76


def test_nothing_outlives_a_revoked_lease(start, cli, client):
    process, pids = stubborn(start)
    cli("revoke", "a", "--yes")
    assert survivors_at_takeover(client, pids) == []
    assert process.wait(30) == 76
    assert "revoked" in process.stderr.read()


def test_nothing_outlives_a_lease_that_cannot_be_renewed(start, client, proxy):
    process, pids = stubborn(start, "--url", proxy.url)
    proxy.black_hole()
    assert survivors_at_takeover(client, pids) == []
    proxy.restore()
    assert process.wait(30) == 76


def test_command_can_use_the_terminal_and_gets_one_ctrl_c(url, namespace):
    with Terminal(url, namespace, "lock", "a", "--", sys.executable, "-c", COUNTS_CTRL_C) as terminal:
        terminal.type("you\n")
        terminal.expect("hello you")
        terminal.type("\x03")
        terminal.expect("caught")
        terminal.type("\n")
        assert terminal.wait() == 0
        assert "times: 1" in terminal.screen


def test_lease_tells_how_long_it_has_left(lw):
    with lw.lock("a", ttl=60) as lease:
        assert 30 < lease.remaining < 60
    assert lease.remaining == 0
