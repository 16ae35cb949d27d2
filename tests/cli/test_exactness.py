"""Commands act on the message that was meant, and show what is stored."""

import re

import pytest
from msgspec import Raw

from tests.support.calendar import YEARLY
from tests.web.support import bury


def test_dead_namesakes_are_told_apart(cli, client):
    queue = client.queue("q")
    for amount in 100, 999:
        bury(queue, amount, id="pay")
    sent = re.search(r"--sent (\S+)  100", cli("requeue", "q", "pay", status=1).stderr)[1]
    assert f"--sent {sent}" in cli("messages", "q", "pay").stderr
    assert "\n100\n" in cli("messages", "q", "pay", "--sent", sent).stdout
    cli("requeue", "q", "pay", "--sent", sent)
    assert queue.get("pay").body == 100


@pytest.mark.parametrize(("state", "left"), [("running", "successor"), ("pending", "first")])
def test_cancel_takes_a_run_or_its_successor_not_both(cli, client, state, left):
    queue = client.queue("q")
    queue.send("first", id="m")
    [delivery] = queue.receive()
    queue.send("successor", id="m", if_exists="replace")
    assert "--state" in cli("cancel", "q", "m", "--yes", status=1).stderr
    cli("cancel", "q", "m", "--state", state, "--yes")
    delivery.retry()
    assert [message.body for message in queue.messages()] == [left]


@pytest.mark.parametrize("command", ["messages q", "messages q m", "messages q --json", "schedules q s"])
def test_numbers_keep_their_digits(cli, client, command):
    body = Raw(b"[19.90,12345678901234567.89]")
    client.queue("q", Raw).send(body, id="m")
    client.queue("q", Raw).schedule(body, id="s", every=60)
    assert re.search(r"19\.90,\s+12345678901234567\.89", cli(*command.split()).stdout)


def test_a_listing_starts_at_a_time(cli, client):
    client.queue("q").send(1, id="soon")
    due = client.queue("q").send(2, id="late", delay=600).due
    assert re.findall("soon|late", cli("messages", "q", "--from", due.isoformat()).stdout) == ["late"]


def test_waiting_runs_show_and_are_cancelled(cli, client):
    client.cron(YEARLY, name="report")(lambda: None)
    with client.running():
        pass
    cli("trigger", "report")
    assert "already had 1 run" in cli("trigger", "report").stdout
    assert "2 waiting" in cli("jobs").stdout
    assert "Cancelled 2 waiting runs" in cli("untrigger", "report", "--yes").stdout
    assert client.job("report").runs == []
