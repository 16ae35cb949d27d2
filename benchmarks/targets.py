"""What latchwork must reach on loopback."""

from dataclasses import dataclass

from .cases import METRICS
from .peers import ORDINARY_DRAIN, RELEASE, RIVALS

BEST = tuple(RIVALS)
CELERY = ("celery", "celery-tuned")
FLAT = 1.5  # "does not grow", when the load is 10 to 50 times as large: room for noise and cache misses
SCRIPT_MS = 10  # for small messages; a large body, or a batch with long ids and tags, takes several times that


@dataclass(frozen=True)
class Target:
    case: str
    metric: str
    must: float
    aim: float | None = None
    against: tuple[str, ...] = ()  # the bounds are ratios to the best of these peers; without any they are absolute

    def verdict(self, value: float) -> str:
        reaches = METRICS[self.metric].reaches
        if self.aim is not None and reaches(value, self.aim):
            return "met, aim too"
        return "met" if reaches(value, self.must) else "**MISSED**"


TARGETS = [
    Target("lock", "rate", 1.5, 1.9, ("redis-py",)),
    Target("lock-async", "rate", 5, 8, ("redis-py",)),
    Target("contended", "rate", 0.95, 1.05, ("python-redis-lock",)),
    Target("contended", "p99_wait_ms", 1 / 2, against=("python-redis-lock",)),
    Target("contended", "worst_wait_ms", 1 / 20, against=("redis-py",)),
    Target("contended", "fairness", 0.99),
    Target("lock-all", "rate", 1, against=("redis-py",)),
    *(Target(case, "rate", 1, against=("limits",)) for case in ("limiter", "limiter-async")),
    *(Target(case, "rate", 1.1, 1.5, BEST) for case in ("send", "send-delayed")),
    *(Target(case, "server_us", 0.8, 0.5, (RELEASE,)) for case in ("send", "send-delayed")),
    *(Target(case, "rate", 1.25, 1.7, BEST) for case in ("send-many", "send-many-delayed")),
    *(Target(case, "rate", 2.2, 4, BEST) for case in ("drain", "drain-wide")),
    Target("drain-plain", "rate", 0.6, 1, (ORDINARY_DRAIN,)),
    *(Target("lateness", metric, 1.2, 0.5, CELERY) for metric in ("p50_late_ms", "p99_late_ms")),
    Target("memory", "bytes", 0.5, 0.35, ("bullmq",)),
    Target("children", "rate", 2, against=BEST),
    Target("children-cpu", "rate", 0.9, against=("process-pool",)),
    Target("overrun", "overrun_ms", 500),
    Target("import", "import_ms", 1.3, against=("redis-alone",)),
    Target("import", "heavy_modules", 0),
    Target("held", "lost", 0),
    Target("held", "cpu_percent", 10),
    Target("waiters", "out_of_order", 0),
    Target("waiters", "hand_over_growth", FLAT),
    Target("waiters", "server_growth", FLAT),
    Target("names", "left_kb", 100),
    Target("backlog", "bytes_small", 350),
    Target("backlog", "bytes_large", 350),
    *(Target("backlog", f"{call}_growth", FLAT) for call in ("send", "cancel", "stats", "page", "cancel_all")),
    Target("backlog", "slowest_script_ms", SCRIPT_MS),
    Target("backlog", "idle_commands", 1.2),
    Target("drain-ordered", "rate", 0.4, against=(ORDINARY_DRAIN,)),
    Target("drain-ordered", "rate", 5, against=("docket",)),
    Target("drain-retained", "rate", 0.6, against=(ORDINARY_DRAIN,)),
    Target("long-line", "lateness_growth", 2),
    Target("many-lines", "claim_growth", FLAT),
    Target("many-lines", "slowest_script_ms", SCRIPT_MS),
    Target("many-lines", "entries_left", 0),
    Target("cron-crowd", "doubled", 0),
    Target("cron-crowd", "missed", 0),
    Target("cron-alone", "p99_late_ms", 20),
    Target("cron-idle", "extra_threads", 0),
    Target("cron-idle", "extra_commands", 1),
    *(Target(case, "rate", 0.9, against=(RELEASE,)) for case in ("send", "send-delayed", "drain")),
    Target("memory", "bytes", 1.1, against=(RELEASE,)),
    Target("schedules", "bytes", 600),
    *(Target("schedules", f"{call}_growth", FLAT) for call in ("save", "remove", "list")),
    Target("schedules", "worker_growth_kb", 1000),  # "none", within the noise of a process's size
    Target("schedules-due", "rate", 10_000),
    Target("schedules-due", "doubled", 0),
    Target("schedules-due", "missed", 0),
    *(Target(case, "slowest_script_ms", SCRIPT_MS) for case in ("schedules", "schedules-due")),
    Target("outbox-latency", "to_direct", 10),
    Target("outbox-rate", "rate", 5000),
    Target("outbox-idle", "queries", 1),
    Target("fleet-ticks", "tick_server_ms", 500),
    Target("fleet-ticks", "missed", 0),
    Target("fleet-messages", "scripts", 10),
    Target("fleet-messages", "p50_late_ms", 1, against=(RELEASE,)),
]
