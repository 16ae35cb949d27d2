"""The detached process that runs a `local` server for as long as anyone uses it.

It runs as a script, on the standard library alone, in the server's directory. Three file locks there say who is alive,
and the kernel drops each one when its holder dies, however it dies:

    USERS       shared, by every user. The supervisor holds it exclusively while it stops the server, so a newcomer
                either keeps this server alive or waits for it to be gone.
    SUPERVISOR  by the one supervisor.
    SERVER      by the server too, so that two never write one append-only file, even if a supervisor is killed.
"""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

USERS = "users.lock"
SUPERVISOR = "supervisor.lock"
SERVER = "server.lock"
SOCKET = "socket"
ALREADY_SUPERVISED = 75  # the exit status of a supervisor that is not needed

_LINGER = 3.0  # spares a restart between one short command and the next
_POLL = 0.1


def open_lock(path: str | os.PathLike[str]) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(descriptor: int, mode: int) -> bool:
    """Never blocks: a blocking `flock` has no deadline, and under gevent it would stop every greenlet."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def ask(address: str, command: bytes) -> bytes:
    """The start of the server's reply, or nothing if it gives none."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        connection.connect(address)
        connection.sendall(command + b"\r\n")
        return connection.recv(64)
    return b""


def _supervise(command: list[str]) -> None:
    users, server_lock = open_lock(USERS), open_lock(SERVER)
    while not try_lock(server_lock, fcntl.LOCK_EX):
        # A killed supervisor left its server behind, and nothing else would ever end it.
        ask(SOCKET, b"SHUTDOWN NOSAVE")
        time.sleep(_POLL)
    server = subprocess.Popen(command, pass_fds=[server_lock])
    try:
        _wait_until_unused(server, users)
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(5)
        server.kill()  # loses nothing: every write is synced
        server.wait()


def _wait_until_unused(server: subprocess.Popen[bytes], users: int) -> None:
    """Returns when the server has ended, when its directory is deleted, or with newcomers locked out."""
    last_used = time.monotonic()
    while server.poll() is None and os.fstat(users).st_nlink:
        if not try_lock(users, fcntl.LOCK_EX):
            last_used = time.monotonic()
        elif time.monotonic() - last_used > _LINGER:
            print(f"latchwork: unused for {_LINGER:g} s; stopping the server", flush=True)  # into the server's log
            return
        else:
            fcntl.flock(users, fcntl.LOCK_UN)
        time.sleep(_POLL)


def _main(shortcut: str, *command: str) -> None:
    os.umask(0o077)
    if not try_lock(open_lock(SUPERVISOR), fcntl.LOCK_EX):
        sys.exit(ALREADY_SUPERVISED)
    if os.fork():
        os._exit(0)  # the user reaps this process now, so it has no child left to become a zombie
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the user's mask is inherited
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        _supervise(list(command))
    finally:
        if not os.path.exists(shortcut):  # or it leads to a new server, in a directory that has taken this one's place
            with suppress(FileNotFoundError):
                os.unlink(shortcut)


if __name__ == "__main__":
    _main(*sys.argv[1:])
