"""arq. Tuned: a poll every 1 ms instead of 500, and no results kept or logged."""

from contextlib import asynccontextmanager

import arq
from arq.connections import RedisSettings

from . import CONCURRENCY, Sender, instant

DIRECT = {"exec", "watch", "unwatch", "exists", "zscore", "zrangebyscore"}  # EXEC's time includes its commands


@asynccontextmanager
async def sender(url, tuned):
    pool = await arq.create_pool(RedisSettings.from_dsn(url))
    yield Sender(lambda body, due: pool.enqueue_job("job", body, _defer_until=instant(due)))
    await pool.aclose()


async def serve(url, tuned, handle):
    async def job(context, body):
        handle(body)

    options = {"poll_delay": 0.001, "keep_result": 0, "log_results": False} if tuned else {}
    settings = RedisSettings.from_dsn(url)
    await arq.Worker([arq.func(job, name="job")], redis_settings=settings, max_jobs=CONCURRENCY, **options).async_run()
