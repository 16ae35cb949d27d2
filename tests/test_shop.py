"""Two instances of examples/shop on one server."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.docs import ROOT
from tests.support.reaper import Port, launch
from tests.support.waiting import eventually

SHOP = ROOT / "examples" / "shop"


class Instance:
    def __init__(self, url, folder, cleanup):
        port = Port()
        cleanup.callback(port.release)
        self._log = folder / f"{port.number}.log"
        command = [sys.executable, "-m", "uvicorn", "--app-dir", SHOP, "shop:app", "--port", str(port.number)]
        with self._log.open("wb") as log:
            self.process = launch(command, env={**os.environ, "LATCHWORK_URL": url}, stdout=log, stderr=log)
        cleanup.callback(self.process.wait)
        cleanup.callback(self.process.kill)
        http = httpx.Client(base_url=f"http://127.0.0.1:{port.number}", timeout=30, trust_env=False)
        self.get = cleanup.enter_context(http).get

    def logged(self, pattern):
        return re.findall(pattern, self._log.read_text())


def test_two_instances_share_the_lock_the_orders_and_the_ticks(own_server, connect, cleanup, tmp_path):
    url = own_server().url
    operator = connect(url, namespace="shop")
    first, second = both = [Instance(url, tmp_path, cleanup) for _ in range(2)]
    eventually(lambda: all(one.logged("Uvicorn running") for one in both), 60)

    def logged(pattern):
        return first.logged(pattern) + second.logged(pattern)

    with ThreadPoolExecutor() as pool:
        too_slow = pool.submit(first.get, "/doSomething?seconds=60")
        eventually(operator.locks)
        assert second.get("/doSomething?seconds=0").text == "Failed"
        assert too_slow.result().text == "Failed"
    eventually(lambda: not operator.locks())
    assert [one.get("/doSomething?seconds=0").text for one in both] == ["Success", "Success"]

    (order,) = first.get("/redisZset/publishDelayedMsg").json()
    assert order == {"id": 1, "createTime": order["createTime"], "money": "12.34", "orderNo": "orderNo1"}
    assert len(second.get("/redisZset/publishDelayedMsg").json()) == 2
    assert first.get("/redisZset/publishDelayedMsg?delay=nan").status_code == 422
    for one in both * 3:
        one.get("/redisZset/publishDelayedMsg?delay=0.1").raise_for_status()
    eventually(lambda: len(logged("closed orderNo1")) >= 6 and operator.job("report").last_run, 30)

    for one in both:
        one.process.terminate()
    for one in both:
        one.process.wait(30)
    closed = logged(r"closed orderNo1, message (\S+)")
    assert len(closed) == len(set(closed)) == 6
    assert operator.queue("unpaid").stats().pending == 2
    ticks = sorted(run.due for run in operator.job("report").history if run.status == "done")
    assert sorted(logged(r"report of (\S+):")) == [due.isoformat() for due in ticks]
    assert {due.second % 10 for due in ticks} == {0}
    assert operator.workers() == []
