"""What the API's and the browser's tests share."""

from contextlib import contextmanager

from tests.support.calendar import YEARLY
from tests.support.waiting import eventually

TOKEN = "open-sesame"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
ODD_NAMES = ["a/b/../c", "..", "nul\0here", "订单 42", "<img src=x onerror=alert(1)>", " %2F?a=1&b#+\"'\\\n", "null"]
HUGE = 123456789012345678901234567890


class Api:
    """Requests that must succeed. `http` is there for those that must not."""

    def __init__(self, http):
        self.http = http

    def get(self, path, **query):
        return self._answer(self.http.get(f"/api/{path}", params=query))

    def post(self, path, **body):
        return self._answer(self.http.post(f"/api/{path}", json=body))

    def troubles(self):
        return [(one["kind"], one["name"], one["text"]) for one in self.get("overview")["troubles"]]

    def _answer(self, response):
        assert response.status_code == 200, response.text
        return response.json()


def bury(queue, body, reason="it broke", **options):
    queue.send(body, **options)
    [delivery] = queue.receive(wait=10)
    delivery.reject(reason)


@contextmanager
def yearly_job(client, name, function=lambda: None):
    client.cron(YEARLY, name=name)(function)
    with client.running():
        eventually(lambda: client.job(name).declared, ignoring=ValueError)
        yield


def fail():
    raise RuntimeError("the <b>warehouse</b> is shut")
