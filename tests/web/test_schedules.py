import pytest

from latchwork import Recurring
from tests.support.calendar import YEARLY
from tests.web.support import HUGE, ODD_NAMES


@pytest.mark.parametrize("id", ODD_NAMES[:4])
def test_a_schedule_is_saved_tended_and_removed(api, client, id):
    one = {"queue": "reports", "id": id}
    saved = api.post("schedules/save", **one, body={"n": HUGE}, cron=YEARLY, tz="Asia/Tokyo", tag="t")
    assert (saved["id"], saved["schedule"], saved["body"]) == (id, YEARLY, {"n": HUGE})
    api.post("schedules/pause", **one)
    assert api.get("schedule", **one)["paused"]
    api.post("schedules/trigger", **one)
    assert [message.schedule_id for message in client.queue("reports").messages()] == [id]
    api.post("schedules/resume", **one)
    assert api.get("schedules", queue="reports", tag="t")["schedules"][0]["next_run"] == saved["next_run"]
    api.post("schedules/remove", **one)
    assert api.http.get("/api/schedule", params=one).status_code == 404
    assert api.http.post("/api/schedules/remove", json=one).status_code == 404


def test_the_listing_goes_on_after_an_id(api, client):
    client.queue("reports").schedule_many(Recurring(None, id=id, every=3600) for id in "abc")
    pages = [api.get("schedules", queue="reports", limit=2, after=after) for after in ("", "b")]
    assert [([one["id"] for one in page["schedules"]], page["more"]) for page in pages] == [
        (["a", "b"], True),
        (["c"], False),
    ]
    assert 'latchwork_queue_schedules{queue="reports"} 3.0' in api.http.get("/metrics").text


@pytest.mark.parametrize(
    ("asked", "ids", "earlier", "more"),
    [
        ({"before": "c"}, ["b1", "b2"], True, True),
        ({"before": "b"}, ["a"], False, True),
        ({"before": "z"}, ["b2", "c"], True, False),
        ({"before": "a"}, [], False, False),
        ({"prefix": "b"}, ["b", "b1"], False, True),
        ({"prefix": "b", "after": "b1"}, ["b2"], True, False),
        ({"prefix": "b", "before": "b1"}, ["b"], False, True),
        ({"tag": "2", "before": "b2"}, ["b1"], False, True),
    ],
)
def test_the_listing_goes_both_ways(api, client, asked, ids, earlier, more):
    made = (Recurring(None, id=id, every=3600, tag=str(len(id))) for id in ["a", "b", "b1", "b2", "c"])
    client.queue("reports").schedule_many(made)
    page = api.get("schedules", queue="reports", limit=2, **asked)
    assert ([one["id"] for one in page["schedules"]], page["earlier"], page["more"]) == (ids, earlier, more)


def test_a_bad_schedule_is_refused(api):
    response = api.http.post("/api/schedules/save", json={"queue": "q", "id": 1, "body": 1, "cron": "61 * * * *"})
    assert (response.status_code, "cron expression" in response.json()["error"]) == (400, True)
