"""A command on a real pseudo-terminal of 80 columns."""

import os
import select
import signal
import subprocess
import sys
import termios
from contextlib import suppress

from tests.support.waiting import eventually


class Terminal:
    def __init__(self, url, namespace, *arguments):
        self.screen = ""
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (24, 80))

        def log_in():
            os.login_tty(theirs)
            signal.signal(signal.SIGINT, signal.SIG_DFL)

        self.process = subprocess.Popen(
            [sys.executable, "-m", "latchwork", "--url", url, "--namespace", namespace, *map(str, arguments)],
            env={**os.environ, "TERM": "xterm", "COLUMNS": "80"},
            preexec_fn=log_in,
        )
        os.close(theirs)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, text):
        eventually(lambda: text in self._read())

    def wait(self):
        eventually(lambda: (self._read(), self.process.poll())[1] is not None)
        self._read()
        return self.process.returncode

    def _read(self):
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0] and (data := os.read(self._ours, 65536)):
                self.screen += data.decode(errors="replace")
        return self.screen

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
