"""Processes, folders and ports that cannot outlive this process, even if it is killed."""

import atexit
import errno
import os
import random
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

# Leads a process group that everything we launch joins. Its input ends when we do, and it then kills that group.
_SCRIPT = "trap '' HUP; read -r _; rm -rf \"$0\"; kill -s KILL 0"
_lock = threading.Lock()
_reapers = {}


def _reaper():
    with _lock:
        if os.getpid() not in _reapers:
            root = tempfile.mkdtemp(prefix="latchwork-test-", dir="/tmp")  # short enough for socket paths
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = subprocess.Popen(["sh", "-c", _SCRIPT, root], stdin=subprocess.PIPE, process_group=0, **quiet)
            atexit.register(process.stdin.close)
            _reapers[os.getpid()] = process, root
        return _reapers[os.getpid()]


def launch(command, **options):
    """`subprocess.Popen`, for a process that is killed, with its descendants, when this one ends."""
    return subprocess.Popen(command, process_group=_reaper()[0].pid, **{"stdin": subprocess.DEVNULL, **options})


def scratch_folder():
    """A new folder with a short path, deleted when this process ends."""
    return Path(tempfile.mkdtemp(dir=_reaper()[1]))


class Port:
    """A free loopback TCP port, `.number`, that no other run takes until `release()`, even while nothing listens.

    The claim is the UDP port of the same number. The range lies below the one that outgoing connections draw from.
    """

    def __init__(self):
        while True:
            self.number = random.SystemRandom().randrange(15_000, 32_000)
            self._claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                self._claim.bind(("127.0.0.1", self.number))
                socket.create_server(("127.0.0.1", self.number)).close()
                return
            except OSError as error:
                self.release()
                if error.errno != errno.EADDRINUSE:
                    raise

    def release(self):
        self._claim.close()
