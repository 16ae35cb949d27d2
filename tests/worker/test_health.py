import socket
import threading

import httpx
import pytest

from latchwork import ConfigError
from latchwork._registry import presence
from latchwork._worker import long_runs, watchdog
from tests.messages.helpers import is_empty
from tests.support.reaper import Port
from tests.support.waiting import eventually


@pytest.fixture
def port(cleanup):
    port = Port()
    cleanup.callback(port.release)
    return port.number


@pytest.fixture
def probe(port):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        yield lambda *paths: [http.get(path).status_code for path in paths or ("/live", "/ready")]


def test_stalled_loop_fails_both_probes(client, port, probe, monkeypatch):
    monkeypatch.setattr(watchdog, "_STALLED_AFTER", 2)
    gate = threading.Event()

    @client.queue("q").handler
    async def block(message):
        gate.wait(30)

    with client.running(health_port=port):
        eventually(lambda: probe() == [200, 200])
        assert probe("/", "/metrics") == [404, 404]
        client.queue("q").send(1)
        eventually(lambda: probe() == [503, 503])
        gate.set()
        eventually(lambda: probe() == [200, 200])
    with pytest.raises(httpx.ConnectError):
        probe()


def test_outage_fails_only_readiness(connect, proxy, port, probe, monkeypatch):
    monkeypatch.setattr(presence, "_TTL", 1)
    client = connect(proxy.url)
    client.queue("q").handler(print)
    with client.running(health_port=port):
        proxy.refuse()
        eventually(lambda: probe() == [200, 503])
        proxy.restore()
        eventually(lambda: probe() == [200, 200])


def test_stopping_worker_is_live_and_not_ready(client, port, probe):
    began = threading.Event()

    @client.queue("q").handler
    def finish_in_the_grace(message):
        began.set()
        eventually(lambda: probe() == [200, 503])

    with client.running(health_port=port):
        client.queue("q").send(1)
        assert began.wait(20)  # a claim that has not begun is handed back
    assert is_empty(client.queue("q"))


def test_port_in_use_is_explained(client):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(ConfigError, match="its own health_port"),
        client.running(health_port=taken.getsockname()[1]),
    ):
        pass
    assert client.workers() == []


def test_run_far_longer_than_the_others_is_logged_once_and_listed(client, monkeypatch, caplog):
    queue, gate = client.queue("q"), threading.Event()
    queue.handler(lambda message: message.body and gate.wait())
    client.queue("always slow").handler(lambda message: gate.wait())
    client.queue("always slow").send(1)
    queue.send_many([False] * 5)
    with client.running():
        eventually(lambda: is_empty(queue))
        monkeypatch.setattr(long_runs, "_AT_LEAST", 0.2)  # only now, as a quick run may stall for that long
        queue.send(True, id="hangs")
        (run,) = eventually(lambda: client.workers()[0].long_runs)
        assert (run.queue, run.message_id, run.job) == ("q", "hangs", None)
        gate.set()
        eventually(lambda: not client.workers()[0].long_runs)
    assert caplog.text.count("may hang") == 1
