"""Applications that commit outbox rows, relay them and handle them, while they are killed and frozen. And the rule.

They share one SQLite file. Its table of orders is the truth about which transactions committed.
"""

import itertools
import logging
import random
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import sqlalchemy as sql

import latchwork
from chaos.forking import Copy
from chaos.history import Recorder, now
from tests.support.processes import report
from tests.support.waiting import eventually

QUEUES = ["outbox1", "outbox2"]
MODULES = ["latchwork.sqlalchemy", "sqlalchemy.dialects.sqlite"]
"""Imported late, as release 0.1.0, which a control runs, has no outbox."""
_APPLICATIONS = 2
_PATIENCE = 60
FAULTS = {"kill relay", "freeze relay"}


def _open(folder):
    engine = sql.create_engine(f"sqlite:///{folder}/outbox.db?timeout=30")
    sql.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
    return engine


def application(who, url, namespace, replicas, folder):
    from latchwork.sqlalchemy import Outbox

    logging.basicConfig(filename=folder / f"{who}.log")
    lw, engine = latchwork.Client(url, namespace=namespace, replicas=replicas), _open(folder)
    outbox, record, rng = Outbox(lw, engine), Recorder(folder, who), random.Random(who)
    for queue in map(lw.queue, QUEUES):
        queue.handler(lease=3)(lambda message: record("outbox", "applied", message.id, sent=message.sent.timestamp()))

    def work():
        while True:
            with suppress(latchwork.Unavailable), lw.running():  # a worker does not start during an outage
                threading.Event().wait()
            time.sleep(0.2)

    threading.Thread(target=work, daemon=True).start()
    for serial in itertools.count():
        time.sleep(rng.uniform(0, 0.5))
        if (folder / "outbox.stop").exists():
            report("stopped")
            threading.Event().wait()
        with engine.connect() as connection:
            for id in (f"{who}/{serial}.{n}" for n in range(rng.randint(1, 3))):
                queue = lw.queue(rng.choice(QUEUES))
                record("outbox", "calling", id, queue=queue.name)
                connection.exec_driver_sql("INSERT INTO orders VALUES (?)", (id,))
                outbox.send(connection, queue, None, id=id)
            if rng.random() < 0.8:
                connection.commit()


@contextmanager
def running(run):
    """During the block the applications are struck. After it they finish, and the database goes on record."""
    from latchwork.sqlalchemy import Outbox

    plan, lives, over, engine = run.plan, itertools.count(), threading.Event(), _open(run.plan.folder)
    Outbox(latchwork.Client(), engine).create_table()

    def query(statement):
        with engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalars().all() if result.returns_rows else None

    def start():
        who = f"outbox.{next(lives)}"
        return Copy(run.template, application, who, run.servers.url, run.lw.namespace, plan.replicas, plan.folder)

    def strike(rng):
        while not over.wait(rng.uniform(1, 3)):
            place, began = rng.randrange(_APPLICATIONS), now()
            if rng.random() < 0.5:
                children[place].kill()
                children[place] = start()
                run.note_fault("kill relay", "outbox", began)
            else:
                children[place].freeze()
                over.wait(rng.uniform(0.1, 6))
                children[place].thaw()
                run.note_fault("freeze relay", "outbox", began)

    def is_drained():
        if query("SELECT id FROM latchwork_outbox WHERE NOT set_aside"):
            return False
        return not any((stats := run.lw.queue(name).stats()).pending or stats.running for name in QUEUES)

    query("PRAGMA journal_mode = WAL")
    query("CREATE TABLE orders (id TEXT)")
    children = [start() for _ in range(_APPLICATIONS)]
    striker = threading.Thread(target=strike, args=[random.Random(f"{plan.seed} outbox")])
    striker.start()
    try:
        try:
            yield
        finally:
            over.set()
            striker.join()
        (plan.folder / "outbox.stop").touch()
        with run.guarded("no recovery", "outbox"):
            for child in children:
                child.expect("stopped", _PATIENCE)
            for id in query("SELECT id FROM orders"):
                run.record("outbox", "committed", id)
            eventually(is_drained, _PATIENCE, interval=0.5, ignoring=latchwork.Unavailable)
            for error in query("SELECT error FROM latchwork_outbox WHERE set_aside"):
                run.record("wrong", "row set aside", "outbox", evidence=error)
    finally:
        for child in children:
            child.kill()
        engine.dispose()


def findings(case):
    """Yields a name, whether the faults allow it, and the evidence. Each application of a row has its own `sent`."""
    for id, events in case.subjects("outbox"):
        seen = defaultdict(list)
        for event in events:
            seen[event.kind].append(event)
        called, runs = seen["calling"][0].at, seen["applied"]
        losses = case.losses_of(seen["calling"][0].queue)
        evidence = f"{id}, called at {called:.4f}, ran at {[round(run.at, 4) for run in runs]}"
        if runs and not seen["committed"]:
            yield "rolled-back row applied", False, evidence
        elif len({run.sent for run in runs}) > 1:
            yield "doubled row", any(loss.meets(called, runs[0].at) for loss in losses), evidence
        elif not runs and seen["committed"]:
            yield "lost row", any(loss.until >= called for loss in losses), evidence
