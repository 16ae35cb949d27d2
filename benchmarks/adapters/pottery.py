"""pottery's Redlock on one server. Tuned: reused lock objects; its retry delay is not an option."""

from functools import cache

import pottery
import redis
import redis.asyncio

DIRECT = {"set"}


def locks(url, tuned):
    return _locks(pottery.Redlock, redis.Redis.from_url(url), tuned)


def async_locks(url, tuned):
    return _locks(pottery.AIORedlock, redis.asyncio.Redis.from_url(url), tuned)


def _locks(kind, client, tuned):
    def lock(name):
        return kind(key=name, masters={client})

    return cache(lock) if tuned else lock
