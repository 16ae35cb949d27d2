import json

from tests.support.waiting import eventually


def test_a_schedule_is_saved_shown_tended_and_removed(cli, client):
    saved = cli("schedule", "reports", "42", '{"n": 1}', "--cron", "0 9 * * MON", "--tz", "Asia/Tokyo", "--tag", "t")
    assert 'Saved "42", next due' in saved.stdout
    assert "0 9 * * MON (Asia/Tokyo)" in cli("schedules", "reports").stdout
    cli("pause", "reports", "--schedule", "42")
    assert "paused" in cli("schedules", "reports", "42").stdout
    assert not client.queue("reports").stats().paused
    cli("trigger", "reports", "--schedule", "42")
    assert [message.body for message in client.queue("reports").messages()] == [{"n": 1}]
    cli("resume", "reports", "--schedule", "42")
    (listed,) = json.loads(cli("schedules", "reports", "--tag", "t", "--json").stdout)
    assert (listed["id"], listed["body"], listed["paused"]) == ("42", {"n": 1}, False)
    cli("unschedule", "reports", "42", "--yes")
    assert "has no schedule" in cli("unschedule", "reports", "42", "--yes", status=1).stderr


def test_bad_times_are_refused(cli):
    assert "--cron or --every" in cli("schedule", "q", "a", "1", status=2).stderr
    assert "unknown time zone" in cli("schedule", "q", "a", "1", "--cron", "@daily", "--tz", "Mars", status=1).stderr


def test_one_that_a_worker_cannot_evaluate_is_shown(cli, client, server, namespace):
    queue, key = client.queue("reports"), f"{namespace}:{{queue:reports}}:records"
    queue.schedule(None, id="a", every=0.01)
    admin = server.primary_of(key).redis
    admin.hset(key, "Sa", admin.hget(key, "Sa").replace(b"every", b"lunar"))
    eventually(lambda: queue.receive() == [] and queue.stats().schedules_broken)
    assert queue.stats().running == 0
    assert "lunar" in cli("schedules", "reports", "--broken").stdout
    assert "1 broken schedule" in cli("queues").stdout
    assert "latchwork schedules reports --broken" in cli("doctor", status=1).stdout
