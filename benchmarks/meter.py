"""What the server says about the work that it did."""

import time
from collections import Counter

import redis

SCRIPTS = {"eval", "evalsha", "eval_ro", "evalsha_ro"}


class Meter:
    def __init__(self, url, direct):
        self.redis = redis.Redis.from_url(url, protocol=2)
        self.redis.ping()  # connects now, and not while something is timed
        self._outermost = SCRIPTS | direct

    def start(self):
        """Returns a function of the number of operations done since, which gives the server's time for each."""
        commands_before, cpu_before = self._microseconds()

        def cost(operations):
            commands, cpu = self._microseconds()
            commands.subtract(commands_before)
            return {"server_us": self._work(commands) / operations, "server_cpu_us": (cpu - cpu_before) / operations}

        return cost

    def time_of_each(self, operation, arguments):
        """The server's time for one call of the operation."""
        cost = self.start()
        for argument in arguments:
            operation(argument)
        return cost(len(arguments))["server_us"]

    def _microseconds(self):
        info = self.redis.info("commandstats", "cpu")
        commands = {name.removeprefix("cmdstat_"): info[name]["usec"] for name in info if name.startswith("cmdstat_")}
        return Counter(commands), (info["used_cpu_sys"] + info["used_cpu_user"]) * 1e6

    def _work(self, commands):
        """The server counts a command in a script or transaction twice: as itself, and in the time of the whole.

        Neither of these sums counts anything twice, so the larger is nearer the truth.
        """
        outermost = sum(commands[name] for name in self._outermost)
        innermost = sum(spent for name, spent in commands.items() if name not in {*SCRIPTS, "exec", "info"})
        return max(outermost, innermost)

    def memory(self):
        """Bytes in use, apart from the buffers of connections."""
        # INFO has its own figure for those, but a stale one.
        info, clients = self.redis.pipeline().info("memory").client_list().execute()
        return info["used_memory"] - sum(int(client["tot-mem"]) for client in clients)

    def commands_per_second(self, seconds):
        """Watches what clients send; the commands inside their scripts don't count."""
        count = 0
        with self.redis.monitor() as monitor:
            end = time.monotonic() + seconds
            while (left := end - time.monotonic()) > 0 and monitor.connection.can_read(left):
                count += monitor.next_command()["client_type"] != "lua"
        return count / seconds

    def watch_scripts(self):
        self.redis.config_set("slowlog-log-slower-than", 200, "slowlog-max-len", 100_000)

    def slowest_script_ms(self):
        """Since the last call. It empties the log, which would otherwise count as memory in use."""
        log = self.redis.slowlog_get(-1)
        slowest = max((entry["duration"] for entry in log if entry["command"].lower().startswith(b"eval")), default=0)
        self.redis.slowlog_reset()
        return slowest / 1000
