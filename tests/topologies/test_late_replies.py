"""A reply that is read long after the server gave it is no evidence against a later server."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.proxy import Proxy
from tests.topologies.test_forgetting import losses


def test_lost_change_whose_reply_came_after_the_report_is_not_reported_again(own_server, connect, caplog):
    server = own_server()
    with Proxy(server) as proxy, ThreadPoolExecutor(1) as thread:
        client = connect(proxy.url)
        early, late = client.queue("early"), client.queue("late")
        late.send("kept")
        server.snapshot()
        early.send("lost")
        held = proxy.hold_replies(b"slow reply")
        sending = thread.submit(late.send, "slow reply")
        assert held.wait(20)
        server.restart(from_snapshot=True)
        assert early.stats().pending == 0
        assert len(losses(caplog)) == 1
        proxy.release()
        sending.result()
        assert late.stats().pending == 1

        server.snapshot()
        server.restart(from_snapshot=True)
        assert late.stats().pending == 1
        assert len(losses(caplog)) == 1
