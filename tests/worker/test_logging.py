"""What a worker logs, and that the application's logging set-up can neither silence nor break it."""

import io
import json
import logging
import logging.config
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import redis
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

import latchwork
from latchwork.testing import sandbox
from tests.messages.helpers import AT_ONCE, counts, is_empty
from tests.support.servers import SentinelGroup
from tests.support.waiting import eventually

RISK = "would lose messages"


def test_server_that_would_forget_is_named_once_with_the_remedy(connect_lw, own_server, caplog):
    server = own_server(persistent=False)
    lw = connect_lw(server.url)
    for name in "ab":
        lw.queue(name).handler(lambda message: None)
        lw.queue(name).send("a")
    with lw.running():
        eventually(lambda: all(map(is_empty, lw.queues())))
    (record,) = [one for one in caplog.records if RISK in one.getMessage()]
    assert record.levelname == "WARNING"
    assert all(words in record.getMessage() for words in (lw.servers()[0].address, "appendonly yes"))


def test_append_only_file_needs_no_warning(connect, own_server, caplog):
    with connect(own_server(persistent=True).url).running():
        assert RISK not in caplog.text


def test_server_that_is_loading_its_append_only_file_gets_no_warning(connect, own_server, caplog):
    server = own_server("key-load-delay 5000", "loading-process-events-interval-bytes 1024", persistent=True)
    server.redis.mset({n: os.urandom(1024) for n in range(300)})
    server.snapshot()
    server.kill()
    with ThreadPoolExecutor() as pool:
        pool.submit(server.start, from_snapshot=True)
        eventually(lambda: server.redis.info("persistence")["loading"], ignoring=redis.ConnectionError)
        with suppress(latchwork.Unavailable), connect(server.url).running():  # if the loading outlasts its patience
            pass
    assert RISK not in caplog.text


def test_server_that_does_not_tell_gets_no_warning(connect, own_server, caplog):
    server = own_server(persistent=False)
    server.redis.execute_command("ACL", "SETUSER", "default", "-info")
    with connect(server.url, allow_eviction=True, replicas=0).running():
        assert RISK not in caplog.text


@pytest.mark.slow
def test_replica_counts_only_if_it_must_confirm(connect, own_server, caplog):
    group = own_server(kind=SentinelGroup)
    group.primaries()[0].redis.config_set("appendonly", "no")
    with connect(group.url).running():
        assert RISK not in caplog.text
    with connect(group.url, replicas=0).running():
        assert RISK in caplog.text


def test_sandbox_gets_no_warning(caplog):
    app = latchwork.Client()
    with sandbox(app), app.running():
        assert RISK not in caplog.text


def fail_until_dead(client):
    queue = client.queue("q")
    queue.handler(retries=2, backoff=AT_ONCE)(lambda message: {}[message.body] if message.id == "1" else 1 / 0)
    for id in 1, 2:
        queue.send("private", id=id)
    with client.running():
        eventually(lambda: counts(queue) == (0, 0, 2))


def fail_under_sentry(url, namespace):
    events, text = [], io.StringIO()
    logging.basicConfig(stream=text)

    class Keep(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    integrations = [LoggingIntegration(event_level=logging.ERROR)]
    sentry_sdk.init("http://key@127.0.0.1/1", transport=Keep, default_integrations=False, integrations=integrations)
    fail_until_dead(latchwork.Client(url, namespace=namespace))
    return [event["exception"]["values"][-1] for event in events], text.getvalue()


def test_sentry_gets_each_bug_once_with_its_exception_while_the_log_quotes_no_body(spawn, url, namespace):
    raised, text = spawn(fail_under_sentry, url, namespace).result()
    assert sorted((one["type"], one["value"]) for one in raised) == [
        ("KeyError", "'private'"),
        ("ZeroDivisionError", "division by zero"),
    ]
    assert {one["stacktrace"]["frames"][-1]["function"] for one in raised} == {"<lambda>"}
    assert "KeyError" in text
    assert "private" not in text


def test_formatter_that_renders_the_exception_itself_quotes_no_body(client, cleanup, caplog):
    class Json(logging.Formatter):
        def format(self, record):
            return json.dumps([record.getMessage(), record.exc_info and self.formatException(record.exc_info)])

    logger, handler = logging.getLogger("latchwork"), logging.StreamHandler(io.StringIO())
    handler.setFormatter(Json())
    logger.addHandler(handler)
    cleanup.callback(logger.removeHandler, handler)
    fail_until_dead(client)
    lines = handler.stream.getvalue()
    assert all(words in lines for words in ("KeyError", "in <lambda>"))
    assert "private" not in lines
    assert ("private",) in [record.exc_info[1].args for record in caplog.records if record.exc_info]


def fail_after_dict_config(url, namespace):
    text = io.StringIO()
    handlers = {"text": {"class": "logging.StreamHandler", "stream": text}}
    logging.config.dictConfig({"version": 1, "handlers": handlers, "root": {"handlers": ["text"]}})
    fail_until_dead(latchwork.Client(url, namespace=namespace))
    return text.getvalue()


def test_dict_config_after_the_import_silences_nothing(spawn, url, namespace):
    assert spawn(fail_after_dict_config, url, namespace).result().count("is dead") == 2


@pytest.mark.parametrize("kind", [OSError, SystemExit])
def test_log_handler_that_raises_strands_no_claim(client, cleanup, capsys, kind):
    class Broken(logging.Handler):
        def emit(self, record):
            raise kind("the log server is away")

    logger, broken = logging.getLogger("latchwork"), Broken()
    logger.addHandler(broken)
    cleanup.callback(logger.removeHandler, broken)
    fail_until_dead(client)
    printed = capsys.readouterr().err
    assert all(words in printed for words in ("is dead", "the log server is away"))
    assert "private" not in printed
