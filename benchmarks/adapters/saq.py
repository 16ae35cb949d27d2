"""SAQ. Tuned: finished jobs are not kept. Its scheduling poll can't be set below the default of a second."""

from contextlib import asynccontextmanager

import saq

from . import CONCURRENCY, Sender

DIRECT = {"exec", "blmove", "publish"}


@asynccontextmanager
async def sender(url, tuned):
    queue = saq.Queue.from_url(url)
    options = {"ttl": -1} if tuned else {}
    yield Sender(lambda body, due: queue.enqueue("job", body=body, scheduled=due or 0, **options))
    await queue.disconnect()


async def serve(url, tuned, handle):
    async def job(context, *, body):
        handle(body)

    await saq.Worker(saq.Queue.from_url(url), [("job", job)], concurrency=CONCURRENCY).start()
