"""BlitzQ in its reliable mode; its fast mode loses the tasks of a worker that dies.

Tuned: no results, no timeout or health check on its connections, batches as large as the concurrency, and a poll for
delayed tasks every 50 ms instead of 500.
"""

from contextlib import asynccontextmanager

import blitzq

from . import CONCURRENCY, Sender

DIRECT = {"exec", "xreadgroup"}


def _app(url, tuned):
    options = {"store_results": False, "redis_options": {"socket_timeout": None, "health_check_interval": 0}}
    return blitzq.Queue("bench", url, **(options if tuned else {}))


@asynccontextmanager
async def sender(url, tuned):
    async with _app(url, tuned) as app:

        @app.task(name="job")
        async def job(body):
            """The sender needs only the name."""

        def at(due):
            return job if due is None else job.options(eta=due)

        yield Sender(lambda body, due: at(due).enqueue(body), lambda bodies, due: at(due).enqueue_many(zip(bodies)))


async def serve(url, tuned, handle, concurrency=CONCURRENCY):
    app = _app(url, tuned)

    @app.task(name="job")
    async def job(body):
        handle(body)

    options = {"batch_size": concurrency, "schedule_poll_interval": 0.05} if tuned else {}
    await blitzq.Worker(app, concurrency=concurrency, **options).run()
