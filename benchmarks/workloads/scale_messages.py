"""One latchwork queue at 100,000 pending messages, and then at 1,000,000."""

import itertools
import statistics
import time

import latchwork

from . import body
from .messages import LATER

PAGE = 100
TAGGED = 1000


def backlog(trial):
    lw, meter = latchwork.Client(trial.url), trial.meter
    queue = lw.queue("bench")
    queue.handler(lambda message: None)
    queue.cancel(queue.send(body(), delay=LATER).id)
    meter.watch_scripts()
    empty, pending, slowest, stages = meter.memory(), 0, [], []
    for size in (trial.size(100_000), trial.size(1_000_000)):
        pending += queue.send_many(latchwork.Outgoing(body(), delay=LATER) for _ in range(size - pending))
        slowest.append(meter.slowest_script_ms())
        stage = {"bytes": (meter.memory() - empty) / pending, **_costs(meter, queue)}
        with lw.running():
            time.sleep(0.5)
            stages.append({**stage, "idle": meter.commands_per_second(trial.seconds)})
    queue.purge("pending")
    small, large = stages
    return {
        **{f"{name}_growth": large[name] / small[name] for name in ("send", "cancel", "stats", "page", "cancel_all")},
        "bytes_small": small["bytes"],
        "bytes_large": large["bytes"],
        "idle_commands": max(small["idle"], large["idle"]),
        "slowest_script_ms": max(*slowest, meter.slowest_script_ms()),
    }


def _costs(meter, queue):
    def cost(operation, times):
        spent = meter.start()
        for n in range(times):
            operation(n)
        return spent(times)["server_us"]

    def sample():
        queue.send_many(latchwork.Outgoing(body(), delay=LATER, tag="doomed") for _ in range(TAGGED))
        return {
            "send": cost(lambda n: queue.send(body(), delay=LATER, id=n), 200),
            "cancel": cost(queue.cancel, 200),
            "stats": cost(lambda _: queue.stats(), 50),
            "page": cost(lambda _: list(itertools.islice(queue.messages(), PAGE)), 10),
            "cancel_all": cost(lambda _: queue.cancel_all(tag="doomed"), 1),
        }

    samples = [sample() for _ in range(5)]
    return {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}
