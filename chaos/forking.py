"""Processes that start as copies of one that has done their imports, which are most of what a restart would cost."""

import gc
import importlib
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.reduction import recv_handle, send_handle

import psutil

from tests.support import processes
from tests.support.processes import Child, report


class Template(Child):
    """Imports the modules, and does nothing else but fork. Its copies share no client, connection or thread."""

    def __init__(self, *modules, env=None):
        super().__init__(_serve, modules, env=env)
        self._forking = threading.Lock()
        self.expect("ready", 60)

    def fork(self, pipe):
        with self._forking:
            send_handle(self._pipe, pipe.fileno(), self.pid)
            return _Process(self.expect("forked", 60))


class Copy(Child):
    """A `Child` that is forked from a template."""

    def __init__(self, template, function, /, *args):
        self._template = template
        super().__init__(function, *args)

    def _launch(self, pipe, env):
        return self._template.fork(pipe)


class _Process:
    """What `Child` needs of a `Popen`."""

    def __init__(self, pid):
        self.pid, self._process = pid, psutil.Process(pid)

    def send_signal(self, number):
        with suppress(psutil.NoSuchProcess):
            self._process.send_signal(number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def wait(self, timeout):
        self._process.wait(timeout)


def _serve(modules):
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # or each copy's first collection would make it copy every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    report("ready")
    while True:
        try:
            descriptor = recv_handle(processes.parent)
        except EOFError:  # the run was killed
            os._exit(0)
        if not (pid := os.fork()):
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                processes.parent.close()
                processes.main(descriptor)
            finally:
                os._exit(0)
        os.close(descriptor)
        report("forked", pid)
