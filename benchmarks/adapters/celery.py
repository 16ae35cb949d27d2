"""Celery, which has no async calls or handlers, with its default of one process per core.

Tuned: the solo pool, the large prefetch that its guide advises for short tasks, and no rate limits or gossip.
It then also acknowledges after the run, without which it loses the task of a worker that dies.
"""

from contextlib import asynccontextmanager

import celery

from ..workloads.children import work
from . import Sender, instant

DIRECT = {"exec", "lpush", "brpop"}


@asynccontextmanager
async def sender(url, tuned):
    with celery.Celery("bench", broker=url) as app:

        @app.task(name="job", shared=False)
        def job(body):
            """The sender needs only the name and the signature."""

        async def send(body, due):
            job.apply_async((body,), eta=instant(due))

        yield Sender(send)


def serve(url, tuned, handle):
    app = celery.Celery("bench", broker=url)

    @app.task(name="job", shared=False)
    def job(body):
        handle(body)

    options = []
    if tuned:
        app.conf.update(worker_prefetch_multiplier=128, worker_disable_rate_limits=True, task_ignore_result=True)
        app.conf.task_acks_late = True
        options = ["--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", *options])


def serve_in_children(url, bodies, processes, limit):
    app = celery.Celery("bench", broker=url)
    job = app.task(name="job", shared=False, time_limit=limit)(work)
    for body in bodies:
        job.delay(body)
    app.worker_main(["--quiet", "worker", "--pool=prefork", f"--concurrency={processes}"])
