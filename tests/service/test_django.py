"""The features together, in the service in `django_site`: on gunicorn, PostgreSQL and workers that get killed."""

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby
from pathlib import Path

import httpx
import pytest

from tests.support.network import HOST
from tests.support.postgres import Postgres
from tests.support.reaper import Port, launch
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SITE = Path(__file__).with_name("django_site")
SIGN_IN = """
from django.contrib.auth.models import User
from django.test import Client
browser = Client()
browser.force_login(User.objects.create_superuser("operator"))
print(browser.session.session_key)
"""


class Webhooks(ThreadingHTTPServer):
    """The customers' endpoints. Those in `down` answer with an error."""

    request_queue_size = 100

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_down = event["customer"] in self.server.down
            if not is_down:
                self.server.received[event["customer"]].append(event["number"])
            self.send_response(503 if is_down else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__((HOST, 0), self.Handler)
        self.received, self.down = defaultdict(list), set()

    def numbers(self, customer):
        """Without the repeats that a killed worker causes."""
        return [number for number, _ in groupby(self.received[customer])]


class Service:
    def __init__(self, url, namespace, cleanup):
        self._cleanup, self._postgres = cleanup, cleanup.enter_context(Postgres())
        self._database = self._postgres.new_database()
        self.webhooks = cleanup.enter_context(Webhooks())
        threading.Thread(target=self.webhooks.serve_forever).start()
        cleanup.callback(self.webhooks.shutdown)
        self._environment = os.environ | {
            "LATCHWORK_URL": url,
            "DJANGO_SETTINGS_MODULE": "billing.settings",
            "BILLING_DATABASE": self._database,
            "BILLING_NAMESPACE": namespace,
            "BILLING_WEBHOOK_URL": f"http://{HOST}:{self.webhooks.server_port}/",
            "PYTHONPATH": str(SITE.parents[2] / "src"),
        }

    def manage(self, *args):
        command = [sys.executable, "manage.py", *args]
        run = subprocess.run(command, cwd=SITE, env=self._environment, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        return run.stdout

    def start_worker(self):
        return self._start("manage.py", "latchwork", "run", "--grace=1")

    def start_site(self):
        """Returns a browser in which an operator has signed in."""
        self.manage("migrate", "--run-syncdb")
        port = Port()
        self._cleanup.callback(port.release)
        application = "django.core.wsgi:get_wsgi_application()"
        self._start("-m", "gunicorn", "--preload", "--workers=2", "--threads=3", f"-b{HOST}:{port.number}", application)
        cookies = {"sessionid": self.manage("shell", "--verbosity=0", "--command", SIGN_IN).strip()}
        browser = httpx.Client(base_url=f"http://{HOST}:{port.number}", cookies=cookies, timeout=60, trust_env=False)
        self._cleanup.enter_context(browser)
        eventually(lambda: browser.get("/latchwork/"), 60, ignoring=httpx.ConnectError)
        return browser

    def query(self, statement):
        return self._postgres.execute(statement, self._database.rpartition("/")[2])

    def _start(self, *args):
        process = launch([sys.executable, *args], cwd=SITE, env=self._environment)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.terminate)
        return process


@pytest.fixture
def service(url, namespace, cleanup):
    return Service(url, namespace, cleanup)


def test_the_services_own_tests_pass_in_the_sandbox(service):
    service.manage("test", "--noinput", "billing.suite")


def test_the_books_and_the_webhooks_agree_through_kills_and_a_deploy(service, client):
    browser, webhooks = service.start_site(), service.webhooks

    def post(path, **form):
        return browser.post(path, data=form).raise_for_status().json()

    def export(id):
        return browser.get(f"/exports/{id}").json()

    def pay(n):
        source, target = customers[n % 3], customers[(n + 1 + n // 3 % 2) % 3]
        return browser.post(f"/customers/{source}/pay/{target}", data={"amount": 1 if n % 5 else 9999}).status_code

    customers = ada, bob, cyd = [post("/customers", every=1)["id"] for _ in range(3)]
    webhooks.down.add(cyd)
    first = service.start_worker()
    endless, short = (post(f"/customers/{one}/exports", pages=pages)["id"] for one, pages in [(ada, 9999), (bob, 60)])
    eventually(lambda: export(endless)["progress"] and export(short)["progress"], 60)
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(pay, range(90))
        eventually(lambda: len(webhooks.numbers(ada)) > 10, 60)
        first.kill()
        second = service.start_worker()
        assert sorted(statuses) == [200] * 72 + [409] * 18
    eventually(lambda: export(short)["result"] == {"pages": 60}, 60)

    eventually(lambda: client.queue("exports").get(endless).attempt == 2, 60)
    service.start_worker()
    second.terminate()
    assert second.wait(30) == 0
    eventually(lambda: export(endless)["state"] == "running" and client.lock(f"export:{ada}").status().holders, 60)
    browser.delete(f"/exports/{endless}")
    eventually(lambda: export(endless)["state"] == "cancelled" and not client.lock(f"export:{ada}").status().holders)

    (halted,) = json.loads(service.manage("latchwork", "keys", "hooks", "--troubled", "--json"))
    assert (halted["key"], webhooks.numbers(cyd)) == (str(cyd), [])
    assert "halted" in service.manage("latchwork", "doctor")
    (key,) = browser.get("/latchwork/api/keys", params={"queue": "hooks", "troubled": "true"}).json()["keys"]
    webhooks.down.clear()
    blocker = {"queue": "hooks", "id": key["blocker"]["id"]}
    browser.post("/latchwork/api/messages/requeue", json=blocker).raise_for_status()

    for customer in customers:
        post(f"/customers/{customer}/leave")
    eventually(lambda: not service.query("SELECT id FROM latchwork_outbox"))
    assert not list(client.queue("fees").schedules())
    eventually(lambda: not client.queue("fees").stats().running)
    books = service.query(
        "SELECT c.id, balance, entries, SUM(amount), COUNT(*), COUNT(*) FILTER (WHERE reason LIKE 'fee%')"
        " FROM billing_customer c JOIN billing_entry ON customer_id = c.id GROUP BY c.id"
    )
    assert len(books) == 3
    for customer, balance, entries, total, count, fees in books:
        assert (balance, entries, fees > 0) == (total, count, True)
        eventually(lambda customer=customer, count=count: count in webhooks.numbers(customer), 60)
        assert webhooks.numbers(customer) == list(range(1, count + 1))
    assert service.query("SELECT customer_id FROM billing_entry WHERE reason LIKE 'export%'") == [(bob,)]
