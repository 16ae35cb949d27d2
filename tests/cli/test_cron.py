import json

import pytest

from tests.support.calendar import YEARLY
from tests.support.processes import has_ended
from tests.support.waiting import eventually


def test_preview_needs_no_server(cli):
    arguments = "cron", "next", "30 2 * * *", "--tz", "Europe/Berlin", "--after", "2030-03-30T00:00Z", "--url", ""
    assert json.loads(cli(*arguments, "--count", 2, "--json").stdout) == [
        "2030-03-30T02:30:00+01:00",
        "2030-03-31T03:00:00+02:00",
    ]
    assert cli(*arguments).stdout.startswith("Sat  2030-03-30 02:30:00+01:00")


def test_bad_schedule_is_explained(cli):
    assert "minute" in cli("cron", "next", "61 * * * *", status=1).stderr
    assert "never fires" in cli("cron", "next", "0 0 30 2 *", status=1).stderr
    assert "Mars" in cli("cron", "next", "@daily", "--tz", "Mars", status=1).stderr


def test_command_runs_once_per_tick_across_processes(start, client, tmp_path):
    log = tmp_path / "log"
    log.touch()
    hosts = [start("cron", "run", "j", "* * * * * *", "--", "sh", "-c", "echo $LATCHWORK_DUE >> log") for _ in range(2)]
    eventually(lambda: len(client.workers()) == 2)
    before = len(log.read_text().split())
    eventually(lambda: len(log.read_text().split()) >= before + 2)
    for host in hosts:
        host.terminate()
    assert [host.wait(30) for host in hosts] == [0, 0]
    done = [f"{one.due:%Y-%m-%dT%H:%M:%SZ}" for one in client.job("j").history if one.status == "done"]
    assert log.read_text().split() == sorted(set(done))


def test_failing_command_is_on_record(start, client):
    start("cron", "run", "j", YEARLY, "--", "sh", "-c", "exit 3")
    eventually(client.jobs)[0].trigger()
    outcome = eventually(lambda: client.job("j").last_run)
    assert outcome.status == "failed"
    assert outcome.error.endswith("exited with status 3")


@pytest.mark.parametrize("trap", ["", "trap '' TERM;"], ids=["obedient", "stubborn"])
def test_command_that_outlasts_the_grace_is_stopped_and_handed_back(start, client, trap):
    host = start("cron", "run", "j", YEARLY, "--grace", 0, "--", "sh", "-c", f"{trap} echo $$; exec sleep 60")
    eventually(client.jobs)[0].trigger()
    pid = int(host.stdout.readline())
    host.terminate()
    assert host.wait(30) == 0
    assert has_ended(pid)
    start("cron", "run", "j", YEARLY, "--", "true")
    eventually(lambda: client.job("j").history)
    assert [(one.status, one.attempt) for one in client.job("j").history] == [("done", 1)]


def test_command_that_hangs_is_ended_by_a_revoke(start, client, cli):
    host = start("cron", "run", "j", YEARLY, "--", "sh", "-c", "echo $$; exec sleep 60")
    eventually(client.jobs)[0].trigger()
    pid = int(host.stdout.readline())
    cli("revoke", "cron:j", "--yes")
    assert eventually(lambda: client.job("j").last_run).status == "failed"
    assert has_ended(pid)


def test_run_that_is_handed_back_does_not_start_elsewhere_while_its_command_is_still_stopping(start, client):
    stubborn = "trap '' TERM; echo $$; exec sleep 60"
    first = start("cron", "run", "j", YEARLY, "--grace", 0, "--", "sh", "-c", stubborn)
    eventually(client.jobs)[0].trigger()
    pid = int(first.stdout.readline())
    second = start("cron", "run", "j", YEARLY, "--", "sh", "-c", f"kill -0 {pid} && echo beside || echo alone")
    eventually(lambda: len(client.workers()) == 2)
    first.terminate()
    assert second.stdout.readline() == "alone\n"
