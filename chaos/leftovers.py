"""What the servers still hold when every client has gone. Nothing may be left that grows with use."""

import re

# The most entries that an idle key has: its format, counters, pause and placeholder, and our own request's receipt.
_IDLE = {
    r"\{queue:outbox\d\}:records": 2,  # with the rows that it was last given
    r"\{shared\}:outboxes": 3,
    r"\{queue:scheduled\}": 11,
    r"\{lock:\d+\}": 3,
    r"\{lock:\d+\}:order": 1,
    r"\{queue:\w+\}": 14,
    r"\{queue:\w+\}:(records|index)": 1,
    r"\{limiters\}": 3,  # with the last one to be used, which the next call sweeps
    r"\{shared\}:waits": 10,  # the last victims and the last to be killed, whom the next long wait clears away
    r"\{shared\}:queues": 16,
    r"\{shared\}:workers": 30,  # the last few to be killed, whom the next to start clears away
    r"\{shared\}:losses": 10,  # one for each server that forgot
    r"\{shared\}:jobs": 1000,  # a hundred outcomes for each job
    r"\{shared\}:jobs:index": 60,
    r"\{shared\}:ticks": 6,
    r"\{shared\}:ticks:(records|index)": 30,  # those that the last workers left waiting or running
}


def leftovers(lw, servers):
    """Use each lock bucket, queue and job once, as that sweeps them. Then describe each key that is too large."""
    found = {status.name: f"still in use: {status}" for status in lw.locks()}
    for queue in lw.queues():
        queue.cancel("no such message")
    for job in lw.jobs():
        job.resume()
    for node in servers.primaries():
        for key in node.redis.scan_iter(count=1000):
            name, kind = key.decode(errors="replace"), node.redis.type(key).decode()
            most = next((most for form, most in _IDLE.items() if re.fullmatch(f"{lw.namespace}:{form}", name)), 0)
            if kind not in ("hash", "zset"):
                found[name] = f"a {kind}"
            elif len(entries := node.redis.hkeys(key) if kind == "hash" else node.redis.zrange(key, 0, -1)) > most:
                found[name] = f"{len(entries)} entries, such as {entries[-6:]}"
    return found
