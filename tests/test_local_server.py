"""The `local` server's life: who starts it, who shares it, and when it ends."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import redis

from latchwork._redis.local import LocalServer
from latchwork.errors import ConfigError
from tests.support.processes import has_ended
from tests.support.waiting import eventually

USER = """
import os, sys
from pathlib import Path
from latchwork._redis.local import LocalServer
local = LocalServer(Path(sys.argv[1]))
"""
STAY = "print(local.start(), flush=True); sys.stdin.read()"


def ask(address, *command):
    with redis.Redis(unix_socket_path=address, protocol=2, retry=None) as connection:
        return connection.execute_command(*command)


def pid_of(address):
    return ask(address, "INFO")["process_id"]


def is_being_stopped(directory):
    # The users' lock does not tell: the supervisor also takes it for a moment at every poll.
    return "stopping the server" in next(directory.rglob("server.log")).read_text()


@pytest.fixture
def directory(tmp_path):
    """Deleting the directory ends whatever server a test leaves in it."""
    yield tmp_path / "state"
    shutil.rmtree(tmp_path / "state", ignore_errors=True)


@pytest.fixture
def local(directory):
    server = LocalServer(directory)
    yield server
    server.close()


@pytest.fixture
def user(directory):
    """Starts a process that runs some code with a `LocalServer` named `local`."""
    started = []

    def start(code=STAY, *, first=""):
        command = [sys.executable, "-c", first + USER + code, directory]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def address_from(process):
    return process.stdout.readline().strip() or pytest.fail(process.stderr.read())


def test_nothing_is_created_before_start(local, directory):
    local.close()
    assert not directory.exists()


def test_server_is_private_and_syncs_every_write(local, directory):
    address = local.start()
    settings = ask(address, "CONFIG", "GET", "port", "appendonly", "appendfsync")
    assert dict(zip(settings[::2], settings[1::2], strict=True)) == {
        b"port": b"0",
        b"appendonly": b"yes",
        b"appendfsync": b"always",
    }
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in directory.iterdir()] == [0o700]
    assert stat.S_IMODE(os.stat(address).st_mode) == 0o600


def test_processes_and_threads_starting_at_once_share_one_server(local, user):
    users = [user() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        pids = set(pool.map(lambda _: pid_of(local.start()), range(6)))
    assert {pid_of(address_from(process)) for process in users} == pids
    assert len(pids) == 1


def test_server_ends_after_its_last_user_is_killed_and_data_is_there_next_time(local, user):
    process = user()
    address = address_from(process)
    ask(address, "SET", "kept", "yes")
    pid = pid_of(address)
    parent = psutil.Process(pid).ppid()
    process.kill()
    eventually(lambda: has_ended(pid) and has_ended(parent))
    assert ask(local.start(), "GET", "kept") == b"yes"


def test_killed_server_is_restarted_with_its_data(local):
    address = local.start()
    for round in range(1, 4):
        assert ask(address, "INCR", "rounds") == round
        os.kill(pid_of(address), signal.SIGKILL)
        assert local.start() == address


def test_server_of_a_killed_supervisor_is_replaced(local):
    address = local.start()
    ask(address, "SET", "kept", "yes")
    orphan = pid_of(address)
    parent = psutil.Process(orphan).ppid()
    os.kill(parent, signal.SIGKILL)
    eventually(lambda: has_ended(parent))
    assert ask(local.start(), "GET", "kept") == b"yes"
    eventually(lambda: has_ended(orphan))


def test_newcomer_waits_for_a_server_that_is_being_stopped(local, directory):
    address = local.start()
    ask(address, "SET", "kept", "yes")
    old = pid_of(address)
    os.kill(old, signal.SIGSTOP)  # keeps the stop from finishing
    local.close()
    eventually(lambda: is_being_stopped(directory))
    with ThreadPoolExecutor() as pool:
        newcomer = pool.submit(local.start)
        os.kill(old, signal.SIGCONT)
        assert pid_of(newcomer.result()) != old
    assert ask(address, "GET", "kept") == b"yes"


def test_forked_child_keeps_the_server_after_its_parent_has_closed(user, tmp_path):
    parent = user("""
local.start()
if os.fork():
    local.close()
    os._exit(0)
print(local.start(), flush=True)
sys.stdin.read()
""")
    address = address_from(parent)
    pid = pid_of(address)
    parent.wait()
    unused = LocalServer(tmp_path / "unused")  # its end shows that the time to linger has passed
    clock = pid_of(unused.start())
    unused.close()
    eventually(lambda: has_ended(clock))
    assert pid_of(address) == pid
    parent.stdin.close()
    eventually(lambda: has_ended(pid))


def test_ctrl_c_misses_the_server_and_no_pipe_stays_open(local, user):
    process = user()
    pid = pid_of(address_from(process))
    local.start()
    os.killpg(process.pid, signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=20)[1]
    assert pid_of(local.start()) == pid


def test_user_is_left_with_no_child_process(user):
    assert "ChildProcessError" in user("local.start(); os.waitpid(-1, os.WNOHANG)").communicate(timeout=20)[1]


def test_greenlets_start_it_together(user):
    process = user(
        "print(*{job.get() for job in [gevent.spawn(local.start) for _ in range(3)]}, flush=True); sys.stdin.read()",
        first="import gevent.monkey; gevent.monkey.patch_all()",
    )
    assert ask(address_from(process), "PING")


@pytest.mark.parametrize("name", ["long" * 50, 'it\'s a "dir" $HOME #1\n\\ 目录'], ids=["long", "quoted"])
def test_any_directory_name_works(directory, name):
    local = LocalServer(directory / name)
    assert ask(local.start(), "SET", "kept", "yes")
    assert any(b"kept" in file.read_bytes() for file in (directory / name).rglob("*.aof"))


@pytest.mark.parametrize("given", [Path("~/state"), Path("state"), None])
def test_directory_is_fixed_when_it_is_given(directory, monkeypatch, given):
    monkeypatch.setenv("HOME", str(directory.parent if given else directory))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.chdir(directory.parent)
    local = LocalServer(given)
    monkeypatch.chdir("/")
    assert Path(local.start()).resolve().is_relative_to(directory)


def test_deleting_the_directory_ends_the_server_and_start_begins_afresh(local, directory):
    old = pid_of(local.start())
    shutil.rmtree(directory, ignore_errors=True)  # the server, as it ends, may be the first to remove its socket
    assert not directory.exists()
    new = pid_of(local.start())
    eventually(lambda: has_ended(old))
    assert pid_of(local.start()) == new != old


def test_server_of_a_deleted_directory_leaves_the_new_ones_short_address(directory):
    local = LocalServer(directory / ("long" * 50))
    old = psutil.Process(pid_of(local.start())).parent()
    old.suspend()
    try:
        shutil.rmtree(directory)
        address = local.start()
    finally:
        old.resume()
    eventually(lambda: has_ended(old.pid))
    assert ask(address, "PING")


def test_throwaway_server_saves_nothing_and_is_gone_when_close_returns(directory):
    local = LocalServer(directory, persistent=False)
    address = local.start()
    ask(address, "SET", "kept", "no")
    pid = pid_of(address)
    local.close()
    assert has_ended(pid)
    assert ask(local.start(), "GET", "kept") is None
    local.close()
    local.close()


def test_forked_child_does_not_stop_a_throwaway_server(user):
    process = user("""
local = LocalServer(Path(sys.argv[1]), persistent=False)
address = local.start()
if not os.fork():
    local.close()
    os._exit(0)
os.wait()
print(address, flush=True)
sys.stdin.read()
""")
    assert ask(address_from(process), "PING")


def test_missing_program_says_how_to_install_one(local, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"(?s)apt install redis-server.*brew install"):
        local.start()


def test_unwritable_directory_is_named(local, directory):
    directory.write_text("a file, which not even root can write into")
    with pytest.raises(ConfigError, match=f"{directory}.*can write to"):
        local.start()


def test_server_that_fails_to_start_shows_its_log(local, directory):
    pid = pid_of(local.start())
    os.kill(pid, signal.SIGKILL)
    next(directory.rglob("*.incr.aof")).write_text("not a command\r\n")
    with pytest.raises(ConfigError, match=r"(?s)failed to start.*Bad file format"):
        local.start()
