"""A latchwork queue with 100,000 pending messages, beside one with 1,000,000."""

import itertools
import time
from functools import partial

import latchwork

from . import body, growth
from .messages import LATER

PAGE = 100
TAGGED = 1000


def backlog(trial):
    meter, queues, sizes, idle, slowest = trial.meter, [], {}, [], []
    meter.watch_scripts()
    for name, count in {"small": trial.size(100_000), "large": trial.size(1_000_000)}.items():
        lw = latchwork.Client(trial.url)
        queue = lw.queue(name)
        queue.handler(lambda message: None)
        queue.cancel(queue.send(body(), delay=LATER).id)
        slowest.append(meter.slowest_script_ms())
        empty = meter.memory()
        queue.send_many(latchwork.Outgoing(body(), delay=LATER) for _ in range(count))
        slowest.append(meter.slowest_script_ms())
        sizes[f"bytes_{name}"] = (meter.memory() - empty) / count
        with lw.running():
            time.sleep(0.5)
            idle.append(meter.commands_per_second(trial.seconds))
        queues.append(queue)
    grown = growth(partial(_costs, meter), *queues)
    queue.purge("pending")
    return {**grown, **sizes, "idle_commands": max(idle), "slowest_script_ms": max(*slowest, meter.slowest_script_ms())}


def _costs(meter, queue):
    queue.send_many(latchwork.Outgoing(body(), delay=LATER, tag="doomed") for _ in range(TAGGED))
    return {
        "send": meter.time_of_each(lambda n: queue.send(body(), delay=LATER, id=n), range(200)),
        "cancel": meter.time_of_each(queue.cancel, range(200)),
        "stats": meter.time_of_each(lambda _: queue.stats(), range(50)),
        "page": meter.time_of_each(lambda _: list(itertools.islice(queue.messages(), PAGE)), range(10)),
        "cancel_all": meter.time_of_each(lambda tag: queue.cancel_all(tag=tag), ["doomed"]),
    }
