import pytest

from tests.cli.terminal import Terminal
from tests.support.calendar import YEARLY


@pytest.fixture
def emails(client):
    """Two dead messages, and the pending "a" and "b"."""
    queue = client.queue("emails")
    for id in ("dead-1", "dead-2"):
        queue.send(id, id=id)
        queue.receive()[0].reject()
    for id in "ab":
        queue.send(id, id=id, tag=f"tag-{id}", delay=600)
    return queue


def ids(queue, state="pending"):
    return [message.id for message in queue.messages(state)]


@pytest.mark.parametrize(
    "arguments",
    ["messages", "cancel a", "reschedule a --in 0", "requeue --all", "purge --state dead", "pause", "resume"],
)
def test_mistyped_queue_is_unknown(cli, client, emails, arguments):
    verb, *rest = arguments.split()
    assert '"Emials": did you mean "emails"?' in cli(verb, "Emials", *rest, "--yes", status=1).stderr
    assert [queue.name for queue in client.queues()] == ["emails"]


@pytest.mark.parametrize("verb", ["jobs", "trigger", "forget"])
def test_mistyped_job_is_unknown(cli, verb):
    assert 'unknown job "nightly"' in cli(verb, "nightly", status=1).stderr


@pytest.mark.parametrize("arguments", ["cancel emails a", "cancel emails --tag tag-a", "purge emails --state pending"])
def test_nothing_is_destroyed_without_yes(cli, emails, arguments):
    assert "--yes" in cli(*arguments.split(), status=1, input="y\n").stderr
    assert ids(emails) == ["a", "b"]
    cli(*arguments.split(), "--yes")
    assert ids(emails) == ([] if "purge" in arguments else ["b"])
    assert len(ids(emails, "dead")) == 2


@pytest.mark.parametrize(("answer", "status", "left"), [("y", 0, 0), ("", 1, 2)])
def test_terminal_is_asked(url, namespace, emails, answer, status, left):
    with Terminal(url, namespace, "purge", "emails", "--state", "dead") as terminal:
        terminal.expect('Delete 2 dead messages from "emails"')
        terminal.type(answer + "\n")
        assert terminal.wait() == status
    assert emails.stats().dead == left


def test_reschedule_and_requeue(cli, emails):
    cli("reschedule", "emails", "b", "--in", 0)
    cli("requeue", "emails", "dead-2")
    assert ids(emails) == ["b", "dead-2", "a"]
    assert "Requeued 1 message." in cli("requeue", "emails", "--all").stdout
    assert ids(emails, "dead") == []


def test_action_that_does_nothing_says_why(cli, emails):
    assert "is dead, not pending" in cli("reschedule", "emails", "dead-1", "--in", 0, status=1).stderr
    assert "is pending, not dead" in cli("requeue", "emails", "a", status=1).stderr
    assert "no message" in cli("cancel", "emails", "z", "--yes", status=1).stderr
    emails.send(1, id="busy")
    emails.receive()
    assert "too late" in cli("cancel", "emails", "busy", "--yes", status=1).stderr


def test_queue_and_job_of_one_name_are_told_apart(cli, client, emails):
    client.cron(YEARLY, name="emails")(lambda: None)
    with client.running():
        assert "--queue or --job" in cli("pause", "emails", status=1).stderr
        cli("pause", "emails", "--job")
        assert (client.job("emails").paused, emails.stats().paused) == (True, False)
        cli("pause", "emails", "--queue")
        cli("resume", "emails", "--job")
        assert (client.job("emails").paused, emails.stats().paused) == (False, True)
        assert "declares" in cli("forget", "emails", "--yes", status=1).stderr
    cli("forget", "emails", status=1)
    cli("forget", "emails", "--yes")
    assert client.jobs() == []


def test_revoke_needs_consent_and_one_holder(cli, client):
    assert "nobody holds" in cli("revoke", "a", "--yes", status=1).stderr
    _, second = (client.lock("a", shared=True).acquire() for _ in range(2))
    assert "2 holders" in cli("revoke", "a", "--yes", status=1).stderr
    assert "--yes" in cli("revoke", "a", second.token, status=1).stderr
    assert not any(holder.revoked for holder in client.lock("a").status().holders)
    cli("revoke", "a", second.token, "--yes")
    assert [holder.revoked for holder in client.lock("a").status().holders] == [False, True]
