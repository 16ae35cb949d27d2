"""python-redis-lock, with renewal off as it is by default. Tuned: a dedicated connection and reused lock objects."""

from functools import cache, partial

import redis
import redis_lock

from . import TTL

DIRECT = {"set", "blpop"}


def locks(url, tuned):
    lock = partial(redis_lock.Lock, redis.Redis.from_url(url, single_connection_client=tuned), expire=TTL)
    return cache(lock) if tuned else lock
