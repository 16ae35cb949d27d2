"""A reply that is read late, or a clock that is set meanwhile, is no evidence against a later server."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import time_machine

from latchwork import Unavailable
from tests.support.proxy import Proxy
from tests.support.servers import Cluster
from tests.support.waiting import eventually
from tests.topologies.test_forgetting import losses


@pytest.mark.parametrize("is_lost", [True, False])
def test_change_is_made_once_if_its_server_is_replaced_before_its_reply_is_read(own_server, connect, caplog, is_lost):
    server = own_server()
    with Proxy(server) as proxy, ThreadPoolExecutor(1) as thread:
        client = connect(proxy.url, redis_options={"socket_timeout": 60})
        queue, direct = client.queue("q"), connect(server.url).queue("q")
        queue.send("first")
        server.snapshot()
        held = proxy.hold_replies(b"slow reply")
        sending = thread.submit(queue.send, "slow reply")
        assert held.wait(20)
        eventually(lambda: direct.stats().pending == 2)
        if not is_lost:
            server.snapshot()
        server.restart(from_snapshot=True)
        client.servers()  # finds the new server, and no receipt that it lacks
        proxy.release()
        sending.result()
        assert [message.body for message in queue.messages()] == ["first", "slow reply"]
        assert losses(caplog) == []


@pytest.mark.slow
def test_change_that_a_promotion_has_lost_before_its_reply_is_read_is_made_again(cut_replica, monkeypatch):
    servers, client, primary, replica = cut_replica
    queue = client.queue("q")
    queue.cancel("none")  # returns once the replica is excused
    runtime = client._hub.session().blocking

    def stall_through_a_failover(*request):
        monkeypatch.undo()
        reply = runtime.exchange(*request)
        primary.kill()
        servers.wait_replaced(primary)
        eventually(lambda: replica.address in [one.address for one in client.servers()], ignoring=Unavailable)
        return reply

    monkeypatch.setattr(runtime, "exchange", stall_through_a_failover)
    queue.send("late")
    assert [message.body for message in queue.messages()] == ["kept", "late"]


def test_span_of_a_loss_has_the_change_whose_reply_came_late(own_server, connect, caplog):
    server = own_server()
    with Proxy(server) as proxy, ThreadPoolExecutor(1) as thread:
        queue = connect(proxy.url, redis_options={"socket_timeout": 60}).queue("q")
        other = connect(server.url).queue("q")
        other.send("loads the script")
        server.snapshot()
        held = proxy.hold_replies(b"slow reply")
        sending = thread.submit(queue.send, "slow reply", id="lost")
        assert held.wait(20)
        sent = eventually(lambda: other.get("lost")).sent
        other = connect(server.url).queue("q")  # which has lost nothing
        server.restart(from_snapshot=True)
        eventually(lambda: (other.send("sweeps").due - sent).total_seconds() > 1.2, interval=0.1)
        time.sleep(1.1)  # past the time of the next sweep, as the server has it
        proxy.release()
        sending.result()
        assert queue.get("lost") is None
        (loss,) = losses(caplog)
        assert loss.lost_since <= sent <= loss.lost_until


def test_own_clock_that_is_set_during_a_survey_does_not_move_the_loss(own_server, connect, caplog):
    server = own_server()
    with Proxy(server) as proxy, ThreadPoolExecutor(1) as thread:
        queue = connect(proxy.url).queue("q")
        queue.send("kept")
        server.snapshot()
        queue.send("lost")
        held = proxy.hold_requests(b"HMGET")  # which looks for the receipts, after INFO has told the time
        server.restart(from_snapshot=True)
        counting = thread.submit(queue.stats)
        assert held.wait(20)
        with time_machine.travel(time.time() + 86400):
            proxy.release()
            assert counting.result().pending == 1
        (loss,) = losses(caplog)
        assert loss.lost_until.timestamp() <= time.time()


def receipts_of_q(server):
    (key,) = server.redis.keys("*{queue:q}")
    return {field for field in server.redis.hkeys(key) if len(field) > 16}


def sweep_away(receipts, server, client):
    def is_swept():
        client.queue("q").cancel("no such message")
        return receipts.isdisjoint(receipts_of_q(server))

    assert receipts
    eventually(is_swept, 60, interval=0.1)


@pytest.mark.slow
def test_swept_receipt_of_a_reply_that_came_late_is_no_loss(own_server, connect, caplog):
    server = own_server(persistent=True)
    with Proxy(server) as proxy, ThreadPoolExecutor(1) as thread:
        queue = connect(proxy.url, redis_options={"socket_timeout": 60}).queue("q")
        queue.send("first")
        receipts = receipts_of_q(server)
        held = proxy.hold_replies(b"second")
        sending = thread.submit(queue.send, "second")
        assert held.wait(20)
        time.sleep(4.5)
        proxy.release()
        sending.result()
        sweep_away(receipts, server, connect(server.url))
        server.restart()
        assert queue.stats().pending == 2
        assert losses(caplog) == []


@pytest.mark.slow
def test_receipt_that_is_swept_while_a_surveys_reply_is_late_is_no_loss(own_server, connect, caplog):
    server = own_server(persistent=True)
    with Proxy(server) as proxy, ThreadPoolExecutor(1) as thread:
        client = connect(proxy.url, redis_options={"socket_timeout": 60})
        queue = client.queue("q")
        queue.send("first")
        receipts = receipts_of_q(server)
        server.restart()
        held = proxy.hold_replies(b" INFO")  # and not CLIENT SETINFO
        surveying = thread.submit(client.servers)
        assert held.wait(20)
        sweep_away(receipts, server, connect(server.url))
        proxy.release()
        surveying.result()
        queue.send("second")
        assert queue.stats().pending == 2
        assert losses(caplog) == []


@pytest.mark.slow
@pytest.mark.parametrize("skew", [0, 60])
def test_request_is_not_repeated_where_a_clock_that_is_ahead_has_let_its_trace_expire(replicated, connect, skew):
    primary, replica = replicated()
    replica.restart(skew=skew)
    eventually(lambda: replica.follows(primary))
    with Proxy(primary) as proxy, ThreadPoolExecutor(1) as thread:
        lock = connect(proxy.url, redis_options={"socket_timeout": 60}).plain_lock("freed", value="v")
        lock.release()  # loads the script
        primary.redis.set("freed", "v")
        held = proxy.hold_replies(b"freed")
        releasing = thread.submit(lock.release)
        assert held.wait(20)
        primary.redis.set("behind the release", "")
        eventually(lambda: replica.redis.exists("behind the release"))
        replica.redis.replicaof("NO", "ONE")
        assert replica.redis.set("freed", "v", nx=True)  # the next holder
        proxy.switch_to(replica)
        with pytest.raises(Unavailable, match="too late") if skew else nullcontext():
            assert releasing.result(20)
        assert replica.redis.get("freed") == b"v"


@pytest.mark.slow
def test_request_that_was_redirected_is_repeated_where_the_clock_is_ahead(own_server, connect_lw, monkeypatch):
    monkeypatch.setattr("latchwork._redis.topology.current._REFRESH", {"cluster": 300})  # so it goes to the old owner
    cluster = own_server(kind=Cluster, replicas=0)
    ahead = next(node for node in cluster.primaries() if node is not cluster.primary_of("{queue:q}"))
    ahead.restart(skew=60)
    cluster.wait_healthy()
    queue = connect_lw(cluster.url).queue("q")
    queue.send("before")
    cluster.move_slot("{queue:q}", ahead)
    assert queue.send("after").is_new
