"""The SQL outbox, through SQLAlchemy and psycopg, on a PostgreSQL that syncs its commits."""

import re
import time
from contextlib import ExitStack, contextmanager

import sqlalchemy as sql
from sqlalchemy.orm import Session

import latchwork
from latchwork.sqlalchemy import Outbox
from tests.support.postgres import Postgres

from . import Log, body, fork, percentile, wait_until

SENDS, PACE, ROWS, WORKERS = 300, 0.01, 20_000, 20


def latency(trial):
    """From the return of the commit, and from the call of `send`, to the handler's start. The two take turns."""
    sends = max(20, trial.size(SENDS))
    starts = Log(2 * sends)

    def serve(url):
        lw, _, _ = _application(trial, url)
        lw.queue("bench").handler(lambda message: starts.append(time.monotonic()))
        lw.run()

    with _database(trial) as (_, url):
        fork(serve, url)
        lw, outbox, engine = _application(trial, url)
        queue, millis = lw.queue("bench"), ([], [])
        wait_until(lambda: any(status.has_relay for status in lw.outboxes()), "the relay")
        for n in range(2 * sends):
            if n % 2:
                with Session(engine) as session:
                    outbox.send(session, queue, body())
                    session.commit()
                    began = time.monotonic()
            else:
                began = time.monotonic()
                queue.send(body())
            time.sleep(PACE)
            wait_until(lambda n=n: len(starts) > n, "a message")
            millis[n % 2].append((starts[n] - began) * 1000)
    direct, relayed = (times[5:] for times in millis)  # the first load the scripts
    p99 = percentile(relayed, 0.99)
    return {"p50_late_ms": percentile(relayed, 0.5), "p99_late_ms": p99, "to_direct": p99 / percentile(direct, 0.99)}


def rate(trial, queues=1):
    """From a worker's start until its relay has emptied the table. No handler runs."""
    rows = trial.size(ROWS) // queues
    with _database(trial) as (_, url):
        lw, outbox, engine = _application(trial, url)
        targets = [lw.queue(f"bench-{n}") for n in range(queues)]
        with engine.begin() as connection:
            for n in range(rows):
                outbox.send(connection, targets[n % queues], body())
        with engine.connect() as connection:
            began = time.monotonic()
            with lw.running():
                while connection.scalar(sql.select(sql.func.max(outbox.table.c.id))):
                    time.sleep(0.02)
                took = time.monotonic() - began
        assert sum(queue.stats().pending for queue in targets) == rows
    return {"rate": rows / took}


def alternating_rate(trial):
    return rate(trial, queues=2)


def idle(trial):
    """Every statement that the database logs counts."""
    with _database(trial, log_statement="all") as (postgres, url), ExitStack() as fleet:
        for _ in range(2 if trial.quick else WORKERS):
            fleet.enter_context(_application(trial, url)[0].running())
        time.sleep(1)
        before = postgres.log.stat().st_size
        time.sleep(trial.seconds)
        statements = re.findall(rb"LOG: +(?:statement|execute)", postgres.log.read_bytes()[before:])
    return {"queries": len(statements) / trial.seconds}


@contextmanager
def _database(trial, **settings):
    with Postgres(fsync="on", **settings) as postgres:
        url = postgres.new_database()
        _, outbox, engine = _application(trial, url)
        outbox.create_table()
        engine.dispose()
        yield postgres, url


def _application(trial, url):
    lw, engine = latchwork.Client(trial.url), sql.create_engine(url)
    return lw, Outbox(lw, engine), engine
