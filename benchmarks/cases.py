"""What is measured, where, and for whom."""

from dataclasses import dataclass

from .peers import FLOOR, ORDINARY_DRAIN, RELEASE, US

LOOPBACK, DELAY, REPLICA = "loopback", "delay", "replica"
SETTINGS = {LOOPBACK: "on loopback", DELAY: "with 1 ms of network delay", REPLICA: "with a replica"}
EVERYWHERE = tuple(SETTINGS)
TIMES = " \N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str = ""
    more_is_better: bool = False

    def reaches(self, value: float, bound: float) -> bool:
        return value >= bound if self.more_is_better else value <= bound


METRICS = {
    "rate": Metric("throughput", "/s", more_is_better=True),
    "p99_wait_ms": Metric("p99 wait", " ms"),
    "worst_wait_ms": Metric("worst wait", " ms"),
    "fairness": Metric("Jain's fairness", more_is_better=True),
    "p50_late_ms": Metric("median", " ms"),
    "p99_late_ms": Metric("p99", " ms"),
    "overrun_ms": Metric("longest past the limit", " ms"),
    "bytes": Metric("memory", " B"),
    "import_ms": Metric("time", " ms"),
    "heavy_modules": Metric("command-line and web modules loaded"),
    "round_trip_us": Metric("round trip", " µs"),
    "server_us": Metric("server time", " µs"),
    "server_cpu_us": Metric("server CPU", " µs"),
    "lost": Metric("locks lost"),
    "cpu_percent": Metric("share of a core", "%"),
    "out_of_order": Metric("served out of order"),
    "hand_over_us": Metric("time per hand-over", " µs"),
    "hand_over_growth": Metric("time per hand-over, to 100 waiters", TIMES),
    "server_growth": Metric("server time per hand-over, to 100 waiters", TIMES),
    "left_at_once_kb": Metric("memory left at once", " kB"),
    "left_kb": Metric("memory left", " kB"),
    "bytes_small": Metric("memory per message at 100,000", " B"),
    "bytes_large": Metric("memory per message at 1,000,000", " B"),
    "send_growth": Metric("growth of `send`", TIMES),
    "cancel_growth": Metric("growth of `cancel`", TIMES),
    "stats_growth": Metric("growth of `stats`", TIMES),
    "page_growth": Metric("growth of a page of `messages`", TIMES),
    "cancel_all_growth": Metric("growth of `cancel_all` of 1,000", TIMES),
    "lateness_growth": Metric("p99, to an idle queue's", TIMES),
    "claim_growth": Metric("growth of a claim's server time", TIMES),
    "entries_left": Metric("entries left"),
    "slowest_script_ms": Metric("slowest script", " ms"),
    "idle_commands": Metric("commands of an idle worker", "/s"),
    "doubled": Metric("ticks doubled"),
    "missed": Metric("ticks missed"),
    "tick_server_ms": Metric("server time for a tick of each", " ms"),
    "scripts": Metric("scripts for a message, without heartbeats"),
    "to_direct": Metric("p99, to a direct send's", TIMES),
    "queries": Metric("SQL statements", "/s"),
    "schedules": Metric("schedules", more_is_better=True),
    "save_growth": Metric("growth of saving one", TIMES),
    "remove_growth": Metric("growth of removing one", TIMES),
    "list_growth": Metric("growth of listing 100", TIMES),
    "worker_growth_kb": Metric("growth of an idle worker", " kB"),
    "extra_threads": Metric("threads beyond one job's"),
    "extra_commands": Metric("commands beyond one job's", "/s"),
}


@dataclass(frozen=True)
class Case:
    title: str
    workload: str
    seconds: float = 0  # of one measurement
    close: tuple[str, ...] = ()  # the peers that lead or that a target names, which run in every round
    field: tuple[str, ...] = ()  # the rest, which run in some rounds, and on loopback only
    rounds: int = 1
    settings: tuple[str, ...] = (LOOPBACK,)

    def sides(self, setting: str) -> list[str]:
        return [US, *self.close, *(self.field if setting == LOOPBACK else ())]

    def rounds_in(self, setting: str, asked: int | None) -> int:
        if self.rounds == 1:  # too long or too steady to repeat
            return 1
        return asked or (self.rounds if setting == LOOPBACK else max(3, self.rounds // 3))


def _both(*names):
    return tuple(variant for name in names for variant in (name, f"{name}-tuned"))


SLOWER_QUEUES = ("bullmq", "docket", "arq", "saq")
POOLS = ("celery", "dramatiq")
SENDERS = {"close": ("blitzq-tuned", RELEASE), "field": ("blitzq", "ardiq", *SLOWER_QUEUES, "celery", FLOOR)}
BULK_SENDERS = {"close": ("ardiq", "blitzq-tuned"), "field": ("bullmq", "docket", RELEASE)}

# A tuned peer appears where its tuning touches the work.
COMPARISONS = {
    "round-trip": Case("A bare round trip", "basics:round_trip", 0.2, settings=EVERYWHERE),
    "lock": Case(
        "Take and release a free lock",
        "locks:free",
        0.15,
        close=_both("redis-py"),
        field=(*_both("python-redis-lock", "pottery"), FLOOR),
        rounds=17,
        settings=EVERYWHERE,
    ),
    "lock-async": Case(
        "Free locks from 100 tasks",
        "locks:free_async",
        0.25,
        close=_both("redis-py"),
        field=_both("pottery"),
        rounds=9,
        settings=EVERYWHERE,
    ),
    "contended": Case(
        "8 processes on one lock",
        "locks:contended",
        2,
        close=("redis-py", "python-redis-lock"),
        field=("redis-py-tuned", "python-redis-lock-tuned", "pottery"),
        rounds=3,
    ),
    "lock-all": Case("10 free locks at once", "locks:several", 0.15, ("redis-py",), rounds=5, settings=EVERYWHERE),
    "limiter": Case("A limiter's `try_acquire`", "limiter:serial", 0.15, ("limits",), rounds=9, settings=EVERYWHERE),
    "limiter-async": Case("A limiter from 100 tasks", "limiter:from_tasks", 0.2, ("limits",), rounds=5),
    "send": Case("Send one at a time", "messages:send", 0.15, **SENDERS, rounds=15, settings=EVERYWHERE),
    "send-delayed": Case("Send one at a time, with a delay", "messages:send_delayed", 0.15, **SENDERS, rounds=15),
    "send-many": Case("Send in bulk", "messages:send_many", 0.25, **BULK_SENDERS, rounds=9),
    "send-many-delayed": Case(
        "Send in bulk, with a delay", "messages:send_many_delayed", 0.25, **BULK_SENDERS, rounds=9
    ),
    "drain": Case(
        "Drain a backlog, 100 at a time",
        "messages:drain",
        0.5,
        close=("blitzq-tuned", RELEASE),
        field=("blitzq", *_both("ardiq", *SLOWER_QUEUES, "celery")),
        rounds=8,
        settings=EVERYWHERE,
    ),
    "drain-wide": Case("Drain a backlog, 1,000 at a time", "messages:drain_wide", 0.5, ("blitzq-tuned",), rounds=7),
    "drain-plain": Case("Drain with a plain handler", "messages:drain_plain", 0.5, (ORDINARY_DRAIN,), (RELEASE,), 3),
    "drain-ordered": Case("Drain 10,000 ordered keys", "keys:drain_ordered", 0.5, (ORDINARY_DRAIN,), ("docket",), 3),
    "drain-retained": Case("Drain with `retain`", "keys:drain_retained", 0.5, (ORDINARY_DRAIN,), rounds=3),
    "lateness": Case(
        "Lateness of a delayed message",
        "messages:lateness",
        1.2,
        close=(*_both("celery"), "blitzq-tuned", "arq-tuned"),
        field=("blitzq", "arq", "bullmq", "saq", *_both("ardiq", "docket")),
        rounds=5,
    ),
    "memory": Case(
        "A pending message of 80 bytes", "messages:memory", 0, ("blitzq", "ardiq", *SLOWER_QUEUES, "celery", RELEASE)
    ),
    "children": Case("Empty runs in child processes", "children:empty", 0.5, ("dramatiq",), ("celery",), 3),
    "children-cpu": Case("CPU-bound runs in child processes", "children:cpu", 1, ("process-pool",), POOLS, 3),
    "overrun": Case("Runs that overrun 1 s", "children:overrun", 0, POOLS),
    "schedules-due": Case("Schedules that fall due together", "scale_schedules:due", 13, ("redbeat",)),
    "import": Case("Import the library", "basics:import_time", 0, ("redis-alone",), rounds=5),
}
SCALE = {
    "held": Case("100,000 locks held by one client", "scale_locks:held", 31),
    "waiters": Case("5,000 waiters on one lock", "scale_locks:waiters"),
    "names": Case("1,000,000 lock names used once", "scale_locks:names", 17),
    "backlog": Case("From 100,000 to 1,000,000 pending", "scale_messages:backlog", 5),
    "long-line": Case("Beside a key with 1,000,000 overdue", "scale_keys:long_line", 4),
    "many-lines": Case("From 100,000 to 1,000,000 keys", "scale_keys:many_lines"),
    "cron-crowd": Case("1,000 jobs in each of 4 processes", "scale_cron:crowd", 8),
    "cron-alone": Case("Lateness of a job that is alone", "scale_cron:alone", 10),
    "cron-idle": Case("1,000 idle jobs", "scale_cron:idle", 4),
    "schedules": Case("Schedules at rest", "scale_schedules:stock", 1, ("redbeat",)),
    "outbox-latency": Case("From an outbox's commit to the handler", "outbox:latency"),
    "outbox-rate": Case("Relaying 20,000 rows", "outbox:rate"),
    "outbox-alternating": Case("Relaying rows for two queues in turn", "outbox:alternating_rate"),
    "outbox-idle": Case("20 idle workers with an outbox", "outbox:idle", 10),
    "fleet-ticks": Case("300 workers with the same 100 jobs", "scale_fleet:ticks", 0, (RELEASE,)),
    "fleet-messages": Case("300 idle workers on one queue", "scale_fleet:messages", 0, (RELEASE,)),
}
CASES = COMPARISONS | SCALE
