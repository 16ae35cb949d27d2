import json

import pytest


@pytest.fixture
def hooks(client):
    """The key "a" is halted by the dead "a1", with "a2" behind it."""
    queue = client.queue("hooks", int)
    queue.handler(ordered=True, retain=600)(lambda message: None)
    client.queue("hooks").send("no number", id="a1", key="a")
    queue.send(2, id="a2", key="a")
    assert queue.receive() == []
    return queue


def test_send_takes_a_key_priority_and_expiry(cli, client):
    cli(
        "send", "q", 1, "--id", "x", "--key", "k", "--priority", -5, "--in", 60, "--expires", "1m", "--unique-for", "1h"
    )
    cli("send", "q", "--key", "k", "--expires-at", "2100-01-01T00:00Z", input="2\n3\n")
    *piped, first = client.queue("q").messages(key="k")
    assert (first.priority, (first.expires - first.due).total_seconds()) == (-5, 60)
    assert [(one.body, one.expires.year) for one in piped] == [(2, 2100), (3, 2100)]
    assert "Cancelled 3 messages" in cli("cancel", "q", "--key", "k", "--yes").stdout


def test_halted_key_is_shown_and_goes_on_after_a_delete(cli, hooks):
    assert cli("queues").stdout.endswith("  1 halted key\n")
    (key,) = json.loads(cli("keys", "hooks", "--troubled", "--json").stdout)
    assert key == {"key": "a", "pending": 1, "running": 0, "halted": True, "stuck": False}
    assert "a2" in cli("messages", "hooks", "--key", "a").stdout
    cli("delete", "hooks", "a1", "--yes")
    assert "halted" not in cli("keys", "hooks").stdout
    assert "no worker" in cli("queues").stdout
    assert [one.id for one in hooks.receive()] == ["a2"]


def test_wait_succeeds_only_for_a_message_that_is_done(cli, hooks):
    assert "dead" in cli("wait", "hooks", "a1", status=1).stdout
    assert "still pending" in cli("wait", "hooks", "a2", "--timeout", 0, status=1).stderr
    hooks.send(3, id="b1", key="b")
    hooks.receive()[0].ack()
    assert "done" in cli("wait", "hooks", "b1").stdout
    listing = cli("messages", "hooks", "--state", "done").stdout
    assert "b1" in listing
    assert "Finished" in listing


def test_requeue_of_all_is_refused_if_one_message_is_singled_out(cli, hooks):
    assert "one message" in cli("requeue", "hooks", "--all", "--sent", "2030-01-01T00:00Z", status=2).stderr
    assert hooks.stats().dead == 1
