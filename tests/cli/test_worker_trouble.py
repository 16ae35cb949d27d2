import threading

from starlette.testclient import TestClient

from latchwork import web
from latchwork._worker import long_runs
from tests.messages.helpers import is_empty
from tests.support.waiting import eventually


def test_run_that_may_hang_shows_as_trouble(cli, client, monkeypatch):
    queue, gate = client.queue("q"), threading.Event()
    queue.handler(lambda message: message.body and gate.wait())
    queue.send_many([False] * 5)
    with client.running(), TestClient(web.create_app(client, token="t" * 32), "http://localhost") as dashboard:
        eventually(lambda: is_empty(queue))
        monkeypatch.setattr(long_runs, "_AT_LEAST", 0.2)  # only now, as a quick run may stall for that long
        queue.send(True, id="hangs")
        eventually(lambda: client.workers()[0].long_runs)
        assert r"message \"hangs\" of \"q\" has run" in cli("doctor", "--json").stdout
        assert "1 long run" in cli("workers").stdout
        (trouble,) = dashboard.get("/api/overview", headers={"Authorization": f"Bearer {'t' * 32}"}).json()["troubles"]
        assert (trouble["kind"], trouble["name"], trouble["severity"]) == ("queue", "q", "warning")
        gate.set()


def test_strict_doctor_fails_on_a_warning(cli, client):
    client.queue("q").pause()
    assert "is paused" in cli("doctor").stdout
    cli("doctor", "--strict", status=1)
