from latchwork import Backoff

AT_ONCE = Backoff(first=0)


def counts(queue):
    """Pending, running and dead."""
    stats = queue.stats()
    return stats.pending, stats.running, stats.dead


def is_empty(queue):
    return counts(queue) == (0, 0, 0)


def bodies(messages):
    return [message.body for message in messages]


def take(queue, **options):
    (delivery,) = queue.receive(wait=20, **options)
    return delivery


def stored(server, namespace):
    """How many entries each of a namespace's keys has."""
    return {
        key.decode(): node.redis.hlen(key) if node.redis.type(key) == b"hash" else node.redis.zcard(key)
        for node in server.primaries()
        for key in node.redis.scan_iter(f"{namespace}:*", count=1000)
    }
