"""The server that every library meets, in each setting."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.support.servers import HOST, Server
from tests.support.waiting import eventually

from .cases import DELAY, REPLICA
from .peers import ROOT


@dataclass(frozen=True)
class Stage:
    server: Server
    url: str

    def empty(self) -> None:
        admin = self.server.redis
        admin.client_kill_filter(_type="normal")  # so nothing that the last measurement sent can still arrive
        admin.flushall()
        admin.wait(self.server.replication()["connected_slaves"], 5000)

    def version(self) -> str:
        info = self.server.redis.info("server")
        return f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}"


@contextmanager
def open_stage(setting: str) -> Iterator[Stage]:
    with ExitStack() as stack:
        # The latency histograms take 25 kB for each new kind of command, which would count as a library's memory.
        server = stack.enter_context(Server("latency-tracking no"))
        port = server.port
        if setting == REPLICA:
            replica = stack.enter_context(Server(f"replicaof {HOST} {port}"))
            eventually(lambda: replica.follows(server))
        if setting == DELAY:
            command = [sys.executable, "-m", "benchmarks.relay", str(port)]
            relay = stack.enter_context(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE))
            stack.callback(relay.kill)
            port = int(relay.stdout.readline())
        yield Stage(server, server.url_at(port))
