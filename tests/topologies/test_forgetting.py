"""A server that has lost what it acknowledged is reported, and one that has not is not."""

import asyncio
import logging
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.servers import Cluster, SentinelGroup
from tests.support.waiting import eventually


def losses(caplog):
    return [record for record in caplog.records if hasattr(record, "lost_since")]


@pytest.mark.parametrize("change", ["send", "cancel"])
def test_restart_from_a_snapshot_is_logged_once_with_the_span_and_shown_to_all(own_server, connect_lw, caplog, change):
    server = own_server()
    queue = connect_lw(server.url).queue("q")
    before = datetime.now(UTC)
    queue.send("kept", id=1)
    server.snapshot()
    saved = datetime.now(UTC)
    assert queue.send("lost", id=2) if change == "send" else queue.cancel(1)
    after = datetime.now(UTC)
    server.restart(from_snapshot=True)

    for number in range(3, 6):
        queue.send("new", id=number)
    (record,) = losses(caplog)
    slack = timedelta(seconds=0.5)
    assert record.levelno == logging.ERROR
    assert before - slack <= record.lost_since <= saved
    assert after - slack <= record.lost_until <= datetime.now(UTC)
    assert server.address in record.getMessage()
    onlooker = connect_lw(server.url)
    assert eventually(lambda: onlooker.servers()[0].forgot) == (record.lost_since, record.lost_until)


def test_restart_with_nothing_is_found_out_though_others_have_used_the_queue_since(own_server, connect, caplog):
    server = own_server()
    queue = connect(server.url).queue("q")
    queue.send("lost")
    server.restart()
    connect(server.url).queue("q").send("new")
    assert queue.stats().pending == 1
    assert len(losses(caplog)) == 1


def test_each_loss_is_reported_and_none_twice(own_server, connect, caplog):
    server = own_server()
    queue = connect(server.url).queue("q")
    for restarts in 1, 2:
        queue.send("lost")
        server.restart()
        assert queue.stats().pending == 0
        assert len(losses(caplog)) == restarts
    eventually(lambda: connect(server.url).servers()[0].forgot)
    server.restart()
    assert queue.stats().pending == 0
    assert len(losses(caplog)) == 2


def test_change_that_met_one_loss_is_reported_when_the_next_takes_it(own_server, connect, caplog):
    server = own_server()
    queue = connect(server.url).queue("q")
    queue.send("kept")
    server.snapshot()
    queue.send("lost")
    for restarts in 1, 2, 3:
        server.restart(from_snapshot=True)
        queue.send("lost next")
        assert len(losses(caplog)) == restarts


def test_restart_that_lost_nothing_is_not_reported(own_server, connect_lw, caplog):
    server = own_server(persistent=True)
    client = connect_lw(server.url)
    client.queue("q").send("kept")
    server.restart()
    client.queue("q").send("new")
    assert losses(caplog) == []
    assert client.servers()[0].forgot is None


def test_new_connection_to_a_restarted_server_is_noticed_without_any_fault(own_server, connect, caplog):
    server = own_server()
    client = connect(server.url)
    client.queue("q").send("lost")
    server.restart()

    async def send():
        await client.aio.queue("q").send("new")

    asyncio.run(send())
    assert len(losses(caplog)) == 1


@pytest.mark.slow
def test_promotion_of_an_excused_replica_is_reported(cut_replica, caplog):
    servers, client, primary, replica = cut_replica
    queue = client.queue("q")
    queue.send("lost")
    primary.kill()
    servers.wait_replaced(primary)
    assert [message.body for message in queue.messages()] == ["kept"]
    assert len(eventually(lambda: losses(caplog))) == 1
    eventually(lambda: [one.address for one in client.servers() if one.forgot] == [replica.address])


@pytest.mark.slow
def test_loss_is_not_blamed_on_the_server_to_which_its_slot_has_since_moved(own_server, connect, caplog):
    cluster = own_server(kind=Cluster, replicas=0)
    client, forgetful = connect(cluster.url), cluster.primary_of("{queue:q}")
    neighbour = next(name for name in map(str, range(100)) if cluster.primary_of(f"{{queue:{name}}}") is forgetful)
    client.queue("q").send("lost")
    client.queue(neighbour).send("lost")
    forgetful.restart()
    cluster.wait_healthy()
    cluster.move_slot("{queue:q}")

    assert client.queue(neighbour).stats().pending == client.queue("q").stats().pending == 0
    eventually(lambda: any(one.forgot for one in client.servers()))
    (record,) = losses(caplog)
    assert forgetful.address in record.getMessage()


def test_client_with_a_worker_logs_a_loss_once(own_server, connect, caplog):
    server = own_server()
    client, handled = connect(server.url), []
    queue = client.queue("q")
    queue.handler(lambda message: handled.append(message.body))
    with client.running():
        queue.send("before")
        eventually(lambda: handled and not queue.stats().running)
        server.restart()
        queue.send("after")
        eventually(lambda: "after" in handled)
    assert len(losses(caplog)) == 1


def test_loss_that_the_worker_has_logged_is_not_blamed_on_a_later_server_by_its_idle_client(
    own_server, connect, caplog
):
    server = own_server()
    client = connect(server.url)
    queue = client.queue("q")
    queue.handler(lambda message: None)
    with client.running():
        queue.send("forgotten")
        onlooker = connect(server.url).queue("q")
        eventually(lambda: onlooker.stats().done)
        server.restart()
        eventually(lambda: losses(caplog))
    server.snapshot()
    server.restart(from_snapshot=True)
    queue.send("new")
    assert len(losses(caplog)) == 1


@pytest.mark.slow
def test_empty_primary_that_is_about_to_be_replaced_is_no_loss(own_server, connect, caplog):
    group = own_server(kind=SentinelGroup, proxied=True, failure_timeout=20)
    old, replica = group.nodes
    queue = connect(group.url).queue("q")
    queue.send("kept")
    group.network.cut(old, replica)
    old.restart()
    assert queue.stats().pending == 0
    assert group.failover() is replica
    eventually(lambda: queue.stats().pending == 1)
    assert losses(caplog) == []


@pytest.mark.slow
def test_promotion_of_a_replica_that_restarted_empty_is_reported(own_server, connect, caplog):
    group = own_server(kind=SentinelGroup)
    old, replica = group.nodes
    queue = connect(group.url).queue("q")
    replica.kill()
    queue.send("lost")
    old.kill()
    replica.start()
    group.wait_replaced(old)
    old.start()  # the new primary begins a history of its own when this one attaches
    assert queue.stats().pending == 0
    group.wait_healthy()
    queue.send("new")
    assert len(eventually(lambda: losses(caplog))) == 1


@pytest.mark.slow
def test_second_loss_of_a_lease_is_reported_by_a_server_whose_clock_is_behind(own_server, connect, caplog):
    server = own_server(skew=0)
    lease = connect(server.url).lock("a").acquire()
    time.sleep(3)  # so that the span of the first loss is long enough for the clock to fall back into
    server.restart()
    eventually(lambda: losses(caplog))
    server.restart(skew=-3)
    eventually(lambda: len(losses(caplog)) == 2)
    lease.release()
