"""Writes a dump of the current format: `python -m tests.storage.dump`. A released dump is never written again."""

import base64
import json
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import latchwork
from tests.support.servers import Server
from tests.support.waiting import eventually

FOR_GOOD = timedelta(days=36_000)
LATER = datetime(2200, 1, 1, tzinfo=UTC)


def path(version):
    return Path(__file__).with_name(f"format-{version}.json")


def restore(version, redis):
    for key, payload in json.loads(path(version).read_text("utf-8")).items():
        redis.restore(key, 0, base64.b64decode(payload))


def fill(lw):
    lw.lock("order:42", ttl=FOR_GOOD).acquire()
    lw.semaphore("exports", 2, ttl=FOR_GOOD).acquire()

    orders = lw.queue("orders")
    orders.send({"n": 1}, id="dead", tag="shop")
    orders.receive()[0].reject("out of stock")
    orders.send({"n": 2}, id="running", tag="shop")
    orders.receive(lease=FOR_GOOD)
    orders.send({"n": 3}, id="running", if_exists="replace", at=LATER)
    orders.send({"n": 4}, id="retried")
    orders.receive()[0].retry()
    orders.send({"n": 5, "text": "中文"}, id="later", tag="shop", at=LATER + timedelta(days=1))
    lw.queue("either", int | str).send("text", id="member")
    lw.queue("either").pause()

    lw.cron("0 0 9 ? * MON", name="report", tz="Asia/Shanghai")(lambda: None)
    with lw.running():
        lw.job("report").pause()
        lw.job("report").trigger(datetime(2020, 1, 1, tzinfo=UTC))
        eventually(lambda: lw.job("report").history)


if __name__ == "__main__":
    with (
        mock.patch.object(socket, "gethostname", return_value="web-1"),
        Server() as server,
        latchwork.Client(server.url) as lw,
    ):
        fill(lw)
        dump = {key.decode(): base64.b64encode(server.redis.dump(key)).decode() for key in sorted(server.redis.keys())}
        with path(server.redis.hget("latchwork:{shared}:jobs", "format").decode()).open("x", encoding="utf-8") as file:
            print(json.dumps(dump, indent=1), file=file)
