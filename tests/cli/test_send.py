import json
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.cli.terminal import Terminal
from tests.support.waiting import eventually

LINES = '{"name": "Zoë"}\n[1, 2]\n"订单"\n'


def bodies(client):
    return [message.body for message in client.queue("q").messages()]


def test_one_message_with_its_options(cli, client):
    receipt = cli("send", "q", '{"n": 1}', "--id", "a", "--tag", "t", "--at", " 2040-01-01 08:00+08:00", "--json")
    assert json.loads(receipt.stdout) == {"id": "a", "due": "2040-01-01T00:00:00Z", "is_new": True}
    message = client.queue("q").get("a")
    assert (message.body, message.tag) == ({"n": 1}, "t")
    assert "--if-exists" in cli("send", "q", "2", "--id", "a", status=1).stderr
    cli("send", "q", "3", "--id", "a", "--if-exists", "Replace")
    assert bodies(client) == [3]


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        *[("90", 90), ("90s", 90), ("5m", 300), ("1h30m", 5400), ("1H 30M", 5400), ("2 hours 5min", 7500)],
        *[("2 weeks", 1_209_600), ("1 day, 1 hour and 30 minutes ", 91_800), ("90000 milliseconds", 90)],
    ],
)
def test_durations_as_people_type_them(cli, client, typed, seconds):
    before = datetime.now(UTC)
    cli("send", "q", "1", "--id", "a", "--in", typed)
    delay = (client.queue("q").get("a").due - before).total_seconds()
    assert seconds <= delay <= seconds + (datetime.now(UTC) - before).total_seconds()


@pytest.mark.parametrize(
    "typed",
    [
        *["2040-07-01 00:00 UTC", "2040-07-01 utc", "2040-07-01 02:00 europe/berlin", "2040-07-01 00:00 Z"],
        *["2040-06-30T19:00\N{MINUS SIGN}05:00", "2040-07-01 02:00:00 +0200 CEST", "2040-06-30 20:00 America/New York"],
    ],
)
def test_times_as_people_type_them(cli, client, typed):
    cli("send", "q", "1", "--id", "a", "--at", typed)
    assert client.queue("q").get("a").due == datetime(2040, 7, 1, tzinfo=UTC)


def test_indented_json_file_is_refused_with_the_remedy(cli, client):
    assert "jq -c" in cli("send", "q", input=json.dumps([{"n": 1}], indent=2), status=1).stderr
    assert client.queues() == []


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["1", "--in", "soon"], 2, "not a duration"),
        (["1", "--in", "1h30"], 2, "not a duration"),
        (["1", "--in", "1 30m"], 2, "not a duration"),
        (["1", "--in", "1,5h"], 2, "not a duration"),
        (["1", "--in", "5mm"], 2, "not a duration"),
        (["1", "--at", "2040-01-01 09:00 EST"], 2, "give the zone"),
        (["1", "--at", "2040-01-01 09:00 GMT+8"], 2, "give the zone"),
        (["1", "--at", "2040-01-01 09:00 Mars/Olympus"], 2, "no time zone"),
        (["1", "--at", "2040-03-25 02:30 Europe/Berlin"], 2, "skip or"),
        (["1", "--at", "0001-01-01T00:00+08:00"], 2, "not a time"),
        (["1", "--in", "nan"], 1, "finite"),
        (["1", "--at", "2040-01-01T09:00"], 2, "no time zone"),
        (["1", "--at", "2040-01-01T09:00Z", "--in", "1"], 2, "not both"),
        (["{n: 1}"], 1, "read as JSON"),
        (["--file", "no-such-file"], 1, "no-such-file: No such file"),
        (["--id", "a"], 2, "one message"),
    ],
)
def test_bad_input_is_named_and_nothing_is_stored(cli, client, arguments, status, cause):
    assert cause in cli("send", "q", *arguments, status=status).stderr
    assert client.queues() == []


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n").encode(),
        ("\n" + LINES.replace("\n", " \n\n\t\n")).encode(),
        LINES.rstrip().encode(),
    ],
    ids=["clean", "bom", "utf-16", "crlf", "empty lines", "no last newline"],
)
def test_files_as_people_save_them(cli, client, tmp_path, data):
    (tmp_path / "in").write_bytes(data)
    assert "Sent 3 messages" in cli("send", "q", "--file", tmp_path / "in").stdout
    assert "Sent 3 messages" in cli("send", "q", input=data).stdout
    assert bodies(client) == [{"name": "Zoë"}, [1, 2], "订单"] * 2


@pytest.mark.parametrize(
    "bad",
    [b"{oops", b'"\xe9"', b"[" * 300 + b"]" * 300, b"[" * 100_000, b'"%b"' % (b"x" * 5_000_000), b"1e999"],
    ids=["syntax", "encoding", "deep", "deeper", "large", "infinite"],
)
def test_bad_line_is_named_and_so_is_what_was_sent(cli, client, bad):
    remarks = cli("send", "q", input=b"1\n\n" * 250 + bad + b"\n2\n", status=1).stderr
    assert "latchwork: line 501: " in remarks
    assert "sent 250 messages, up to line 499; nothing from line 501 on was sent" in remarks
    assert bodies(client) == [1] * 250


def test_lookalike_of_a_queue_is_sent_to_with_a_remark(cli, client):
    assert "new queue" in cli("send", "orders-1", "1").stderr
    assert 'did you mean "orders-1"' in cli("send", "orders-2", "1").stderr
    assert client.queue("orders-2").stats().pending == 1


def test_long_number_keeps_its_digits(cli, client):
    cli("send", "q", "0.12345678901234567890123", "--id", "a")
    assert client.queue("q", Decimal).get("a").body == Decimal("0.12345678901234567890123")


def test_line_of_a_slow_pipe_does_not_wait_for_the_next(start, client):
    process = start("send", "q", stdin=subprocess.PIPE)
    print("1\n[2,", end="", file=process.stdin, flush=True)
    eventually(lambda: bodies(client) == [1])
    assert "Sent 2 messages" in process.communicate("3]\n", 30)[0]
    assert bodies(client) == [1, [2, 3]]


def test_terminal_gets_a_progress_bar(url, namespace, tmp_path):
    (tmp_path / "in").write_text("1\n" * 1000)
    with Terminal(url, namespace, "send", "q", "--file", tmp_path / "in") as terminal:
        assert terminal.wait() == 0
        assert "1,000 sent" in terminal.screen
        assert "100%" in terminal.screen
