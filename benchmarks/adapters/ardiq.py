"""ArdiQ, whose worker loop and connections are in Rust. Tuned: no results, and a poll every 1 ms, not 500."""

from contextlib import asynccontextmanager

import ardiq

from . import CONCURRENCY, Sender

DIRECT = {"exec", "xreadgroup", "incr", "sadd"}


@asynccontextmanager
async def sender(url, tuned):
    app = ardiq.Ardiq(url, "bench")
    job = app.ref("job")

    def at(due):
        return job if due is None else job.options(schedule_ms=round(due * 1000))

    def send_many(bodies, due):
        return app.enqueue_many(map(at(due).prepare, bodies))

    yield Sender(lambda body, due: at(due).enqueue(body), send_many)


async def serve(url, tuned, handle):
    options = {"result_ttl_ms": 0, "poll_block_ms": 1} if tuned else {}
    app = ardiq.Ardiq(url, "bench", concurrency=CONCURRENCY, **options)

    @app.task(name="job")
    async def job(body):
        handle(body)

    await app.run()
