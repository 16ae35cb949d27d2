"""What the server says about the work that it did."""

import time

import redis

SCRIPTS = {"eval", "evalsha", "eval_ro", "evalsha_ro"}


class Meter:
    def __init__(self, url, direct):
        self.redis = redis.Redis.from_url(url, protocol=2)
        # commandstats counts a command inside a script twice, as itself and in the script's time. So only the scripts
        # are added up, and the commands that never run inside one.
        self.counted = [f"cmdstat_{name}" for name in SCRIPTS | direct]

    def start(self):
        """Returns a function of the number of operations done since, which gives the server's time for each."""
        before = self._times()
        return lambda operations: {name: (now - before[name]) / operations for name, now in self._times().items()}

    def _times(self):
        info = self.redis.info("commandstats", "cpu")
        return {
            "server_us": sum(info[name]["usec"] for name in self.counted if name in info),
            "server_cpu_us": (info["used_cpu_sys"] + info["used_cpu_user"]) * 1e6,
        }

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
        slowest = max((entry["duration"] for entry in self._slow_scripts()), default=0)
        self.redis.slowlog_reset()
        return slowest / 1000

    def _slow_scripts(self):
        return (entry for entry in self.redis.slowlog_get(-1) if entry["command"].lower().startswith(b"eval"))
