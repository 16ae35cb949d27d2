import time
from dataclasses import dataclass
from decimal import Decimal

import pytest

from latchwork import ConfigError
from tests.messages.helpers import bodies, counts, is_empty
from tests.support.servers import Cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.own_server

ORDER = '{"createTime":1686799740000,"id":1,"money":"12.34","orderNo":"orderNo1"}'


@dataclass
class Order:
    money: Decimal
    orderNo: str


def test_members_are_handled_when_due_and_left_alone_until_then(lw, server, namespace):
    queue, handled = lw.queue("q", Order), []
    queue.handler(source=namespace)(lambda message: handled.append((message.body, time.time())))
    with lw.running():
        due = int(time.time() * 1000) + 700
        server.redis.zadd(namespace, {ORDER: due, b"not \xff JSON": -5, "later": due + 600_000, "never": "+inf"})
        eventually(lambda: handled and counts(queue) == (0, 0, 1))
    ((body, at),) = handled
    assert body == Order(Decimal("12.34"), "orderNo1")
    assert at >= due / 1000
    (dead,) = queue.messages("dead")
    assert dead.body == b"not \xff JSON"
    assert "does not decode" in dead.error
    assert server.redis.zrange(namespace, 0, -1) == [b"later", b"never"]


def test_lost_reply_loses_and_doubles_no_member(connect, proxy, server, namespace):
    client, handled = connect(proxy.url), []
    client.queue("q").handler(source=f"{namespace}-source")(handled.append)
    with client.running():
        server.redis.zadd(f"{namespace}-source", {"0": 0})
        eventually(lambda: handled)
        dropped = proxy.drop_reply(b"-source")
        server.redis.zadd(f"{namespace}-source", {str(n): n for n in range(1, 600)})
        eventually(lambda: len(handled) >= 600 and is_empty(client.queue("q")) and dropped.is_set())
    assert sorted(bodies(handled)) == list(range(600))


def test_source_of_another_type_stops_no_other_message(lw, queue, server, namespace, caplog):
    server.redis.set(namespace, "text")
    queue.handler(source=namespace)(lambda message: None)
    queue.send("a")
    with lw.running():
        eventually(lambda: is_empty(queue))
    assert "cannot be drained" in caplog.text


@pytest.mark.slow
def test_source_is_refused_on_a_cluster(connect, own_server):
    client = connect(own_server(kind=Cluster).url)
    client.queue("q").handler(source="orders")(lambda message: None)
    with pytest.raises(ConfigError, match="Cluster"), client.running():
        pass
