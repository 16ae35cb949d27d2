"""Saving, listing and removing, with both faces and on the shared server."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from latchwork import Recurring
from latchwork._schedules.terms import Terms, encode_terms

SOON = datetime.now(UTC) + timedelta(days=1)


@dataclass
class Report:
    customer: int


def test_a_schedule_comes_back_as_it_was_saved(lw):
    queue, id = lw.queue("reports", Report), UUID(int=5)
    terms = {"start": SOON, "end": SOON + timedelta(days=30), "overlap": "allow", "missed": "all", "priority": -2}
    queue.schedule(
        Report(1), id=id, cron=" 0 9 * *  MON", tz=ZoneInfo("Asia/Tokyo"), jitter=timedelta(minutes=1), key=3, tag="t",
        expires=90, **terms,
    )  # fmt: skip
    found = queue.get_schedule(id)
    expected = terms | {"id": str(id), "body": Report(1), "schedule": "0 9 * * MON", "tz": "Asia/Tokyo", "jitter": 60}
    expected |= {
        "key": "3",
        "tag": "t",
        "expires": 90,
        "paused": False,
        "running": 0,
        "last_run": None,
        "trouble": None,
    }
    assert {name: getattr(found, name) for name in expected} == expected
    assert (found.next_run > SOON, found.next_run.weekday(), found.next_run.hour) == (True, 0, 0)
    assert [one.name for one in lw.queues()] == ["reports"]
    assert queue.get(id) is None
    assert queue.unschedule(id) is True
    assert (queue.unschedule(id), queue.get_schedule(id)) == (False, None)


def test_many_are_listed_each_once_through_edits_and_leave_nothing(lw, server, namespace):
    queue = lw.queue("reports")
    items = (Recurring(n, id=f"é{n}", every=3600, tag=f"t{n % 2}") for n in range(450))
    assert queue.schedule_many(items) == queue.stats().schedules == 450
    assert sorted(one.body for one in queue.schedules(tag="t1")) == list(range(1, 450, 2))
    assert [one.id for one in queue.schedules(after="é97")] == ["é98", "é99"]
    ids = [one.id for one in queue.schedules()]
    assert [one.id for one in queue.schedules(reverse=True)] == ids[::-1]
    assert [one.id for one in queue.schedules(after=ids[2], reverse=True)] == [ids[1], ids[0]]
    seen = []
    for one in queue.schedules():
        seen.append(one.id)
        if one.body % 3:
            queue.schedule(one.body, id=one.id, cron="@daily", tag="moved")
        else:
            queue.unschedule(one.id)
    assert seen == sorted(f"é{n}" for n in range(450))
    assert list(queue.schedules(tag="t1")) == []
    assert sum(queue.unschedule(one.id) for one in queue.schedules(tag="moved")) == 300
    key = f"{namespace}:{{queue:reports}}"
    admin = server.primary_of(key).redis
    assert (admin.hlen(f"{key}:records"), admin.zcard(f"{key}:index")) == (1, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either cron"),
        ({"cron": "@daily", "every": 5}, "either cron"),
        ({"cron": "0 25 * * *"}, "cron expression"),
        ({"cron": "0 0 30 2 *"}, "never fires"),
        ({"cron": ["@daily"]}, "cron must be a str"),
        ({"cron": "@daily", "tz": "Mars/Olympus"}, "unknown time zone"),
        ({"every": 5, "tz": "Mars/Olympus"}, "unknown time zone"),
        ({"every": 0}, "every must be at least"),
        ({"every": 5, "start": datetime(2040, 1, 1)}, "start is a naive"),  # noqa: DTZ001
        ({"every": 5, "start": SOON, "end": SOON - timedelta(1)}, "before its start"),
        ({"every": 5, "jitter": -1}, "jitter must be at least"),
        ({"every": 5, "overlap": "queue"}, "overlap must be one of"),
        ({"every": 5, "missed": None}, "missed must be one of"),
        ({"every": 5, "priority": 101}, "priority must be"),
        ({"every": 5, "expires": SOON}, "use end"),
        ({"every": 5, "id": None}, "id must be a str"),
        ({"every": 5, "id": "x" * 1001}, "the limit is 1,000"),
        ({"every": 5, "body": "no report"}, "Report"),
    ],
)
def test_a_bad_schedule_is_refused_and_the_old_one_stays(client, options, words):
    queue = client.queue("reports", Report)
    queue.schedule(Report(1), id="a", every=3600)
    before = list(queue.schedules())
    with pytest.raises((ValueError, TypeError), match=words):
        queue.schedule(**{"body": Report(2), "id": "a", **options})
    assert list(queue.schedules()) == before


def test_schedule_many_says_how_far_it_got(lw):
    queue = lw.queue("reports")
    with pytest.raises(TypeError, match="takes Recurring") as raised:
        queue.schedule_many([*(Recurring(n, id=n, every=60) for n in range(250)), "a bare body"])
    assert raised.value.stored == queue.stats().schedules == 250
    assert "schedule_many stored the first 250" in raised.value.__notes__[0]


def test_the_last_of_one_id_in_a_batch_wins(client):
    queue = client.queue("reports")
    queue.schedule_many([Recurring(1, id="a", every=60, tag="x"), Recurring(2, id="a", cron="@daily", tag="y")])
    assert [(one.body, one.cron) for one in queue.schedules(tag="y")] == [(2, "@daily")]
    assert list(queue.schedules(tag="x")) == []


async def test_the_async_face_loads_from_an_async_iterable(client):
    async def items():
        for n in range(3):
            yield Recurring(n, id=n, every=60)

    queue = client.queue("reports").aio
    assert await queue.schedule_many(items()) == 3
    await (await queue.get_schedule(1)).pause()
    assert [one.paused async for one in queue.schedules()] == [False, True, False]


def test_equal_terms_are_stored_alike_whichever_objects_they_were_given_as():
    copy = b"UTC".decode()
    assert encode_terms(Terms(every=1, tz=copy)) == encode_terms(Terms(every=1)) == b'{"every":1}'
