import base64
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import latchwork
from tests.support.waiting import eventually
from tests.web.support import HUGE, ODD_NAMES, bury

JSON = {"Content-Type": "application/json"}


def ids(page):
    return [message["id"] for message in page["messages"]]


def test_queues_in_trouble_come_first(client, api, monkeypatch):
    monkeypatch.setattr("latchwork.web._snapshots._FRESH_FOR", 600)  # a newer listing would differ in its lateness
    client.queue("a-well").send(1, delay=600)
    client.queue("b-paused").pause()
    client.queue("c-unserved").send(1)
    bury(client.queue("d-dead"), 1)
    queues = api.get("queues")["queues"]
    assert [(one["name"], [trouble["text"].split(":")[0] for trouble in one["troubles"]]) for one in queues] == [
        ("c-unserved", ["No worker"]),
        ("d-dead", ["1 dead message"]),
        ("b-paused", ["Paused"]),
        ("a-well", []),
    ]
    assert [name for _, name, _ in api.troubles()] == ["c-unserved", "d-dead", "b-paused"]
    assert api.get("queues", match=" WELL ")["queues"] == queues[3:]
    assert api.get("queues", limit=1) == {"queues": queues[:1], "total": 4}


@pytest.mark.own_server
def test_a_served_queue_that_is_late_is_falling_behind(client, open_api):
    with latchwork.testing.sandbox(client) as box:
        client.queue("mail").send_many([1, 2])
        client.queue("mail").receive(lease=3600)
        box.advance(300)
        assert open_api(client).troubles() == [("queue", "mail", "Falling behind: 1 overdue, the oldest by 5 min")]


def test_a_queue_tells_what_falls_due_when_and_how_late_it_was(client, api):
    client.queue("mail").send_many(latchwork.Outgoing(1, delay=delay) for delay in (0, 2000, 2000, 10**7))
    [listed] = api.get("queues")["queues"]
    queue = api.get("queue", name="mail")
    due = dict(queue["due_within"])
    assert (due[0], due[900], due[3600], due[604800], queue["pending"]) == (1, 1, 3, 3, 4)
    assert [late for _, late in queue["lateness_history"]] == [listed["lateness"]]


def test_messages_come_in_pages_and_by_tag(client, api):
    client.queue("mail").send_many(latchwork.Outgoing(n, id=n, tag=f"t{n % 100}") for n in range(230))
    first, last = api.get("messages", queue="mail"), api.get("messages", queue="mail", offset=205)
    assert (ids(first), first["more"]) == ([str(n) for n in range(25)], True)
    assert (ids(last), last["more"]) == ([str(n) for n in range(205, 230)], False)
    assert ids(api.get("messages", queue="mail", tag="t7")) == ["7", "107", "207"]


def test_a_long_body_is_clipped_in_a_listing_and_whole_by_id(client, api):
    client.queue("mail").send("字" * 100_000, id="long")
    [listed] = api.get("messages", queue="mail")["messages"]
    assert (listed["clipped"], listed["size"], "body" in listed) == (True, 300_002, False)
    assert len(listed["text"]) < 2000
    assert api.get("message", queue="mail", id="long")["body"] == "字" * 100_000


@pytest.mark.own_server  # a Cluster cannot drain a source
def test_a_body_that_is_not_json_is_given_as_its_bytes(client, api, server, namespace):
    source = f"{namespace}:foreign"
    server.primary_of(source).redis.zadd(source, {b"\xff<not json>": 0})
    client.queue("mail").handler(source=source)(lambda message: None)
    with client.running():
        [dead] = eventually(lambda: api.get("messages", queue="mail", state="dead")["messages"])
    assert base64.b64decode(dead["base64"]) == b"\xff<not json>"
    assert dead["text"] == "\\xff<not json>"


def test_send_keeps_its_options_and_large_integers(client, api):
    sent = api.post("messages/send", queue="mail", body=[HUGE], at="2100-01-01T08:00:00+08:00", id=7, tag="t")
    assert sent == {"id": "7", "due": "2100-01-01T00:00:00Z", "is_new": True}
    stored = client.queue("mail").get(7)
    assert (stored.body, stored.tag, stored.due) == ([HUGE], "t", datetime(2100, 1, 1, tzinfo=UTC))
    shown = api.get("message", queue="mail", id="7")
    assert (shown["body"], shown["text"]) == ([HUGE], f"[\n  {HUGE}\n]")
    assert api.http.post("/api/messages/send", json={"queue": "mail", "body": 1, "id": 7}).status_code == 409
    assert not api.post("messages/send", queue="mail", body=1, id=7, if_exists="keep")["is_new"]


def test_the_largest_body_can_be_sent(client, api):
    api.post("messages/send", queue="mail", body="x" * (4 * 1024 * 1024 - 2), id="large")
    assert len(client.queue("mail").get("large").body) == 4 * 1024 * 1024 - 2


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_message_is_tended_under_any_name(client, api, name):
    queue = client.queue(name)
    bury(queue, 1, "Traceback\nKeyError", id=name, tag=name)
    [dead] = api.get("messages", queue=name, state="dead", tag=name)["messages"]
    assert (dead["id"], dead["error"]) == (name, "Traceback\nKeyError")
    assert api.get("queue", name=name)["dead"] == 1
    assert api.post("messages/requeue", queue=name, id=name)["id"] == name
    api.post("messages/reschedule", queue=name, id=name, at="2100-01-01T00:00:00Z")
    assert api.get("message", queue=name, id=name)["due"] == "2100-01-01T00:00:00Z"
    assert api.post("messages/cancel", queue=name, id=name) == {"outcome": "removed"}
    assert queue.get(name) is None


def test_a_whole_queue_is_tended_and_the_listing_follows_at_once(client, api):
    def listed(*keys):
        return [api.get("queues")["queues"][0][key] for key in keys]

    queue = client.queue("mail")
    for tag in "aab":
        bury(queue, 1, tag=tag)
    assert listed("pending", "dead") == [0, 3]
    assert api.post("queues/requeue", name="mail") == {"count": 3}
    assert listed("pending", "dead") == [3, 0]
    assert api.post("queues/cancel", name="mail", tag="a") == {"count": 2}
    assert api.post("queues/purge", name="mail", state="pending") == {"count": 1}
    api.post("queues/pause", name="mail")
    assert listed("pending", "paused") == [0, True]
    api.post("queues/resume", name="mail")
    assert listed("paused") == [False]


@pytest.mark.parametrize("action", ["cancel", "reschedule", "requeue"])
def test_a_missing_message_is_not_found(api, action):
    assert api.http.post(f"/api/messages/{action}", json={"queue": "mail", "id": "gone"}).status_code == 404


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"{", "truncated"),
        (b'{"queue": "mail"}', "body"),
        (b'{"queue": "", "body": 1}', "empty"),
        (b'{"queue": "\xff", "body": 1}', "UTF-8"),
        (b'{"queue": "mail", "body": 1, "dealy": 5}', "dealy"),
        (b'{"queue": "mail", "body": 1, "delay": 1e99}', "100 years"),
        (b'{"queue": "mail", "body": 1, "at": "2100-01-01T00:00:00"}', "time zone"),
        pytest.param(b'{"queue": "mail", "body": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nests", id="deep"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(client, api, content, cause):
    response = api.http.post("/api/messages/send", content=content, headers=JSON)
    assert response.status_code == 400
    assert cause in response.json()["error"]
    assert client.queue("mail").stats().pending == 0


@pytest.mark.parametrize("query", ["limit=0", "limit=201", "offset=10001", "state=lost", "limit=many"])
def test_a_bad_query_is_refused_with_its_cause(api, query):
    response = api.http.get(f"/api/messages?queue=mail&{query}")
    assert response.status_code == 400
    assert query.partition("=")[0] in response.json()["error"]


def test_mistyped_queue_is_not_made_by_pausing_it(client, api):
    assert api.http.post("/api/queues/pause", json={"name": "typo"}).status_code == 404
    assert client.queues() == []


def test_long_number_keeps_its_digits_and_a_number_serves_as_an_id(client, api):
    request = '{"queue": "q", "id": 42, "body": 0.12345678901234567890123}'
    api.http.post("/api/messages/send", content=request, headers={"Content-Type": "application/json"})
    assert client.queue("q", Decimal).get(42).body == Decimal("0.12345678901234567890123")
    assert api.post("messages/cancel", queue="q", id=42) == {"outcome": "removed"}
    client.queue("q").send(1, id="1e3")
    assert api.get("message", queue="q", id="1e3")["id"] == "1e3"


def test_a_missing_or_unknown_argument_is_named_in_plain_words(api):
    assert api.http.get("/api/queue").json() == {"error": "name is missing"}
    assert api.http.get("/api/queue?name=q&nmae=q").json() == {"error": "this request takes no 'nmae'"}
