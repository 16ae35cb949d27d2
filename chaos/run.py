"""One set-up's run: start, faults, recovery, draining, and the verdict.

Every client has a schedule of faults, and the servers have two more, so faults overlap.
"""

import compileall
import importlib
import itertools
import os
import random
import shutil
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import latchwork
from chaos import client_faults, history, outbox, schedules, server_faults
from chaos.checker import check
from chaos.clients import Client
from chaos.forking import Template
from chaos.history import Recorder, now
from chaos.leftovers import leftovers
from chaos.losses import FAILURE_TIMEOUT
from chaos.stage import Stage
from chaos.workload import ACTIVITIES, NAMESPACE, SERVICES
from tests.support.blocking import BackgroundLoop
from tests.support.processes import has_ended
from tests.support.servers import Cluster, SentinelGroup, Server
from tests.support.waiting import WaitedInVain, eventually

_WATCHED = {"proxied": True, "failure_timeout": FAILURE_TIMEOUT}
TOPOLOGIES = {
    "single": partial(Server, persistent=True),
    "one-replica": partial(SentinelGroup, replicas=1, **_WATCHED),
    "sentinel": partial(SentinelGroup, replicas=2, **_WATCHED),
    "cluster": partial(Cluster, replicas=(2, 1, 1), **_WATCHED),
}
_HARMLESS = {"skew clock", "cut connections", "drop reply", *server_faults.MINOR[SentinelGroup]}
"""These keep nobody from the servers, so they excuse neither a second run of a tick nor a second holder."""
_CLIENTS = 4
_PATIENCE = 60
_CALM = 15
_ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Plan:
    topology: str
    folder: Path
    seed: int = 1
    seconds: float = 20
    rate: float = 60
    """Operations per second that the clients aim for together, in calls that each come by themselves."""
    burst_rate: float = 200
    """And in calls that come many at once."""
    faults: tuple[str, ...] = ()
    """If any are named, these are the major faults on the servers. They strike in order, and each at least once."""
    replicas: int | None = None
    source: Path = Path(latchwork.__file__).parents[1]
    """From where the clients import latchwork."""

    @property
    def stop_file(self):
        """Once this exists, no more faults begin."""
        return self.folder / "stop"


def seeded(run, on_quiet=lambda: None):
    """The usual scenario. From `on_quiet` on it mostly waits, and needs little of the machine."""
    with outbox.running(run):
        run.strike()
        run.recover()
        run.stop_sending()
        on_quiet()
    run.look_for_reports()
    run.drain()
    run.look_for_leftovers()


def conduct(plan, scenario=seeded):
    """Run a scenario and return the verdict. The history stays in the plan's folder."""
    plan.folder.mkdir(parents=True)
    perform(plan, scenario)
    return check(history.read(plan.folder))


def perform(plan, scenario):
    # Each child of a handler imports latchwork anew, and would compile it too where Python is told to save nothing.
    for folder in (plan.source / "latchwork", _ROOT / "chaos"):
        compileall.compile_dir(folder, quiet=2)
    for module in outbox.MODULES:  # now, as later this would keep the GIL from the proxies
        importlib.import_module(module)
    with ExitStack() as cleanup:
        run = Run(plan, cleanup)
        with run.guarded("run broke off"):
            scenario(run)


class Run:
    def __init__(self, plan, cleanup):
        self.plan = plan
        self.record = cleanup.enter_context(closing(Recorder(plan.folder, "run")))
        self.servers = cleanup.enter_context(TOPOLOGIES[plan.topology]())
        cleanup.callback(self._keep_server_logs)
        self.stage = Stage(self.servers, self.record)
        self.lw = cleanup.enter_context(latchwork.Client(self.servers.url, namespace=NAMESPACE))
        role = {"seed": plan.seed, "replicas": plan.replicas, "rate": plan.rate / _CLIENTS, "folder": plan.folder}
        self._epoch = _epoch()
        role |= {"epoch": self._epoch, "burst_rate": plan.burst_rate / _CLIENTS}
        env = {"PYTHONPATH": os.pathsep.join([str(_ROOT), str(plan.source)])}
        modules = ["chaos.workload", *(outbox.MODULES if plan.source == Plan.source else [])]
        self.template = cleanup.enter_context(Template(*modules, env=env))
        # One thread serves every link, as more would spend their time on handing each other the GIL.
        loop = self.servers.network.background if self.servers.network else cleanup.enter_context(BackgroundLoop())
        clients = (Client(n, self.servers, self.template, loop, **role) for n in range(_CLIENTS))
        self.clients = [cleanup.enter_context(closing(client)) for client in clients]
        for client in self.clients:
            imported = Path(client.child.expect("ready", _PATIENCE))
            assert imported.is_relative_to(plan.source), f"{client.who} runs {imported}"
        self._over = threading.Event()

    @contextmanager
    def guarded(self, kind, subject=""):
        """Put a failure of the block on record, where it fails the run, and go on."""
        try:
            yield
        except Exception:
            self.record("wrong", kind, subject or self.plan.topology, evidence=traceback.format_exc())

    def strike(self):
        """Let the faults strike for the planned time, and wait for the last ones to heal."""
        with ThreadPoolExecutor(_CLIENTS + 2) as threads:
            time_is_up = threading.Event()
            major = threads.submit(self._strike_major, time_is_up)
            threads.submit(self._strike_minor)
            for client in self.clients:
                threads.submit(self._strike_client, client)
            try:
                deadline = now() + self.plan.seconds
                while now() < deadline and not self.plan.stop_file.exists():
                    time.sleep(0.5)
                time_is_up.set()
                major.result()
            finally:
                time_is_up.set()
                self._over.set()

    def _schedule(self, faults, name, pauses, over, named=()):
        """Those named, in turn, or else all in shuffled rounds, so that each kind comes up as often as the others.

        Each fault has random numbers of its own, so what one draws does not change the next.
        """
        rng = random.Random(f"{self.plan.seed} {self.plan.topology} {name}")
        rounds = (named or rng.sample(list(faults), len(faults)) for _ in itertools.count())
        for number, kind in enumerate(itertools.chain.from_iterable(rounds)):
            if over.wait(rng.uniform(*pauses)) and number >= len(named):
                return
            yield kind, partial(faults[kind], rng=random.Random(rng.random()))

    def _strike_client(self, client):
        with self.guarded("run broke off", client.own):
            for kind, fault in self._schedule(client_faults.FAULTS, client.own, (0.3, 3.3), self._over):
                assert not has_ended(client.child.pid), f"it ended: {client.child.values('raised')}"
                who, began = client.who, now()
                if fault(client) is not False:
                    self.note_fault(kind, who, began)

    def _strike_major(self, over):
        faults = server_faults.MAJOR[type(self.servers)]
        named = [kind for kind in self.plan.faults if kind in faults]
        with self.guarded("run broke off", "servers"):
            for kind, fault in self._schedule(faults, "major", (1, 4), over, named):
                self.strike_servers(kind, fault)

    def strike_servers(self, kind, fault):
        """Strike one major fault, and wait until all is well again."""
        began = now()
        self.record("schedule", kind)
        fault(self.stage)
        self.stage.settle()
        self.note_fault(kind, "servers", began)

    def _strike_minor(self):
        with self.guarded("run broke off", "servers"):
            for kind, fault in self._schedule(server_faults.MINOR[type(self.servers)], "minor", (2, 6), self._over):
                began = now()
                if fault(self.stage) is not False:
                    self.note_fault(kind, "servers", began)

    def note_fault(self, kind, target, began):
        self.record("fault", kind, target, at=began, until=now(), silences=kind not in _HARMLESS)

    def recover(self):
        """Give each process time to succeed again at everything. The checker finds those that did not."""
        for client in self.clients:
            self.record("recovery", "calm", client.who, activities=[*ACTIVITIES, *SERVICES])
            client.child.tell("calm")
        began = now()
        for client in self.clients:
            with suppress(AssertionError):
                client.child.expect("recovered", began + _PATIENCE - now())
        time.sleep(max(0, began + _CALM - now()))  # faults excuse a slow end to a deadlock, so some must come now

    def look_for_reports(self):
        """Note the losses that `doctor` and the metrics would show."""
        spans = [server.forgot for server in eventually(self.lw.servers, ignoring=latchwork.Unavailable)]
        spans = [[moment.timestamp() - self._epoch for moment in span] for span in spans if span]
        self.record("loss", "shown", spans=spans)

    def stop_sending(self):
        self._order("stop", "stopped")

    def drain(self):
        """Let the workers finish, note the dead messages, and end the clients."""
        queues = self.lw.queues()

        def backlog():
            return {queue.name: stats for queue in queues if (stats := queue.stats()).pending or stats.running}

        self._await_none("no recovery", partial(schedules.unfinished, self.lw))
        self._await_none("no recovery", backlog)
        for queue in queues:
            for message in queue.messages("dead"):
                self.record("message", "dead", message.id)
            queue.purge("dead")
        self._order("exit", "returned")

    def look_for_leftovers(self):
        self._await_none("leftover key", partial(leftovers, self.lw, self.servers))

    def _order(self, order, answer):
        for client in self.clients:
            client.child.tell(order)
        deadline = now() + _PATIENCE
        for client in self.clients:
            with self.guarded("no recovery", client.who):
                client.child.expect(answer, deadline - now())

    def _await_none(self, kind, find):
        try:
            eventually(lambda: not find(), _PATIENCE, interval=0.5, ignoring=latchwork.Unavailable)
        except WaitedInVain:
            for subject, evidence in find().items():
                self.record("wrong", kind, subject, evidence=str(evidence))

    def _keep_server_logs(self):
        for server in [*self.servers.nodes, *getattr(self.servers, "sentinels", [])]:
            shutil.copy(server.folder / "log", self.plan.folder / f"server-{server.port}.log")


def _epoch():
    """The wall clock less the monotonic one. A pause between the two readings only makes it smaller."""
    return max(time.time() - now() for _ in range(10))
