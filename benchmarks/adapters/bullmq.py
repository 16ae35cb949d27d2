"""BullMQ for Python. Tuned: finished jobs are removed, and the worker has a pool instead of one connection."""

import time
from contextlib import asynccontextmanager

import bullmq
import redis.asyncio

from . import CONCURRENCY, Sender

DIRECT = {"bzpopmin"}
LARGE_POOL = "?max_connections=1000"


@asynccontextmanager
async def sender(url, tuned):
    queue = bullmq.Queue("bench", {"connection": url, "defaultJobOptions": {"removeOnComplete": True} if tuned else {}})

    def send_many(bodies, due):
        options = _options(due)
        return queue.addBulk([{"name": "job", "data": body, "opts": options} for body in bodies])

    yield Sender(lambda body, due: queue.add("job", body, _options(due)), send_many)
    await queue.close()


def _options(due):
    if due is None:
        return {}
    now = int(time.time() * 1000)
    return {"timestamp": now, "delay": round(due * 1000) - now}


async def serve(url, tuned, handle):
    async def job(job, token):
        handle(job.data)

    connection = redis.asyncio.from_url(url + LARGE_POOL, decode_responses=True) if tuned else url
    await bullmq.Worker("bench", job, {"connection": connection, "concurrency": CONCURRENCY, "autorun": False}).run()
