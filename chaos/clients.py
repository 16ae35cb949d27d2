"""One client's place in a run: its proxies, which stay, and its process, which is replaced when it is killed."""

import itertools
from collections import deque
from contextlib import ExitStack

from chaos import workload
from chaos.forking import Copy
from tests.support.proxy import Proxy


class Client:
    def __init__(self, number, deployment, template, background, *, seed, **shared):
        self.own = f"{'async' if number % 2 else 'sync'}{number}"
        self._lives = itertools.count(1)
        self._seed, self._template = seed, template
        with ExitStack() as cleanup:
            servers = [*deployment.nodes, *getattr(deployment, "sentinels", [])]
            self.proxies = [cleanup.enter_context(Proxy(server, background)) for server in servers]
            for proxy in self.proxies:
                proxy.requests = deque(maxlen=0)  # its log would grow for ever
            routes = {server.port: proxy.port for server, proxy in zip(servers, self.proxies, strict=True)}
            self._role = {"own": self.own, "is_async": bool(number % 2), "url": deployment.url, "routes": routes}
            self._role |= shared
            self.start()
            cleanup.callback(lambda: self.child.kill())
            self.close = cleanup.pop_all().close

    def start(self):
        self.who = f"{self.own}.{next(self._lives)}"
        role = workload.Role(self.who, seed=f"{self._seed} {self.who}", **self._role)
        self.child = Copy(self._template, workload.main, role)
