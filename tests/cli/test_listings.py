import json
import os
import threading
import time

import pytest
import time_machine

import latchwork
from tests.cli.terminal import Terminal
from tests.support.calendar import YEARLY
from tests.support.waiting import eventually

HOSTILE = "[bold]x[/bold]:smile:\x1b]0;title\x07\x9b2J\u202e"
SHOWN = r"[bold]x[/bold]:smile:\x1b]0;title\x07\x9b2J\u202e"


@pytest.mark.parametrize("listing", ["locks", "queues", "jobs", "workers"])
def test_empty_listing_names_the_namespace(cli, namespace, listing):
    assert namespace in cli(listing).stdout
    assert json.loads(cli(listing, "--json").stdout) == []


def test_global_options_work_on_either_side(cli, client, url):
    client.queue("q").send(1)
    assert json.loads(cli("--json", "queues").stdout)[0]["pending"] == 1
    assert json.loads(cli("queues", "--json", "--namespace", client.namespace + "-other").stdout) == []
    assert "known forms" in cli("--url", "nonsense", "queues", status=1).stderr
    cli("--url", "nonsense", "queues", "--url", url)


def test_absent_server_exits_69_without_its_password(cli, own_server):
    server = own_server(password="hunter2")
    server.kill()
    assert "hunter2" not in cli("queues", "--url", server.url, status=69).output


def test_locks_with_waiters_come_first(cli, client):
    with client.lock("idle"), client.lock("wanted") as lease:
        waiter = threading.Thread(target=lambda: client.lock("wanted").acquire().release())
        waiter.start()
        eventually(lambda: client.lock("wanted").status().waiting)
        assert [line.split()[0] for line in cli("locks").stdout.splitlines()] == ["Lock", "wanted", "idle"]
        _, holds, waits = cli("locks", "wanted").stdout.splitlines()
        assert str(lease.token) in holds
        assert waits.startswith("waits")
        assert json.loads(cli("locks", "wanted", "--json").stdout)["holders"][0]["pid"] == os.getpid()
        assert "1 of 2" in cli("locks", "--limit", 1).stderr
    waiter.join()


def test_ages_go_by_the_clock_of_the_server(cli, client):
    with client.lock("held"), time_machine.travel(time.time() + 5 * 86400):
        assert "5d" not in cli("locks").stdout.split()[-2]


def test_queues_in_trouble_come_first(cli, client):
    client.queue("calm").send(1, delay=600)
    client.queue("stuck").send(1)
    _, first, second = cli("queues").stdout.splitlines()
    assert first.split()[:8] == ["stuck", "1", "1", "0", "0", "0", "no", "worker" + "," * ("late" in first)]
    assert second.endswith("ok")


def test_messages_are_limited_and_filtered(cli, client):
    client.queue("q").send_many(latchwork.Outgoing(n, tag=f"t{n % 2}") for n in range(120))
    assert [one["body"] for one in json.loads(cli("messages", "q", "--json").stdout)] == list(range(120))
    assert len(json.loads(cli("messages", "q", "--json", "--limit", 3).stdout)) == 3
    assert "first 50" in cli("messages", "q").stderr
    result = cli("messages", "q", "--tag", "t1", "--limit", 0)
    assert (len(result.stdout.splitlines()), result.stderr) == (61, "")


def test_dead_message_shows_its_traceback(cli, client):
    client.queue("q").send({"n": 1}, id="a")
    client.queue("q").receive()[0].reject("Traceback:\n  here\nKeyError: 'n'")
    assert cli("messages", "q", "--state", "Dead").stdout.endswith("KeyError: 'n'\n")
    assert "Traceback:\n  here\nKeyError: 'n'" in cli("messages", "q", "a").stdout


def test_jobs_and_workers(cli, client):
    client.cron(YEARLY, name="yearly", tz="Asia/Shanghai")(lambda: 1 / 0)
    client.queue("q").handler(lambda message: None)
    with client.running():
        cli("trigger", "yearly", "--due", "2020-01-01T00:00Z")
        eventually(lambda: client.job("yearly").last_run)
        assert "failed" in cli("jobs").stdout
        history = cli("jobs", "yearly").stdout
        assert "2020-01-01T00:00:00Z  failed" in history
        assert "Traceback" in history
        assert json.loads(cli("jobs", "--json").stdout)[0]["last_run"]["status"] == "failed"
        assert cli("workers").stdout.split()[-2:] == ["q", "yearly"]
        assert json.loads(cli("workers", "--json").stdout)[0]["pid"] == os.getpid()
    assert "no worker declares it" in cli("jobs").stdout


def test_names_bodies_and_errors_are_shown_as_text(cli, client):
    queue = client.queue(HOSTILE)
    queue.send(HOSTILE, id=HOSTILE, tag=HOSTILE)
    queue.receive()[0].reject(HOSTILE)
    client.every(3600, name=HOSTILE)(lambda: None)
    with client.lock(HOSTILE), client.running():
        for arguments in (
            *(["locks"], ["queues"], ["jobs"], ["jobs", HOSTILE], ["workers"], ["pause", "--queue", HOSTILE]),
            *(["messages", HOSTILE, "--state", "dead"], ["messages", HOSTILE, HOSTILE]),
        ):
            text = cli(*arguments).output
            assert SHOWN in text
            assert (text + cli(*arguments, "--json").output).replace("\n", "").isprintable()
        assert SHOWN in cli("messages", HOSTILE + "s", status=1).stderr


def test_table_fits_a_terminal_and_cuts_no_name(client, url, namespace):
    client.queue("z" * 100).send(1)
    with Terminal(url, namespace, "queues") as terminal:
        assert terminal.wait() == 0
        assert terminal.screen.count("z") == 100
        assert "z" * 80 not in terminal.screen


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_closed_pipe_is_no_error(start, client, form):
    client.queue("q").send_many(["x" * 100] * 3000)
    process = start("messages", "q", "--limit", 0, *form)
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(30), process.stderr.read()) == (0, "")


def test_name_that_the_locale_cannot_spell_is_escaped(start, client):
    client.queue("Zoë").send(1)
    assert r"Zo\xeb" in start("queues", env={"PYTHONIOENCODING": "ascii"}).communicate()[0]


def test_shell_completes_commands(start):
    words = {"_LATCHWORK_COMPLETE": "complete_bash", "COMP_WORDS": "latchwork res", "COMP_CWORD": "1"}
    assert sorted(start(env=words).communicate()[0].split()) == ["reschedule", "resume"]
