"""Listings show a failure by its type and message, which are not always its traceback's last line."""

import traceback

import pydantic
import pytest
import sqlalchemy
from starlette.testclient import TestClient

import latchwork
from latchwork._core.headlines import headline
from latchwork.web import create_app
from tests.support.calendar import YEARLY
from tests.support.waiting import eventually
from tests.web.support import BEARER, TOKEN, Api


def in_a_group():
    try:
        {}["price"]
    except KeyError as error:
        raise ExceptionGroup("several", [error]) from None


def in_pydantic():
    pydantic.TypeAdapter(int).validate_python("many")


def in_sqlalchemy():
    raise sqlalchemy.exc.OperationalError("SELECT 1", None, Exception("no such table"))


FAILURES = [
    (in_a_group, "KeyError: 'price'"),
    (in_pydantic, "ValidationError: 1 validation error for int"),
    (in_sqlalchemy, "OperationalError: (builtins.Exception) no such table"),
]


@pytest.mark.parametrize(("fail", "shown"), FAILURES)
def test_failure_is_listed_by_its_type_and_message(cli, client, fail, shown):
    client.queue("q").handler(retries=0)(lambda message: fail())
    client.cron(YEARLY, name="job")(lambda: fail())
    client.queue("q").send(1, id="m")
    with client.running():
        client.job("job").trigger()
        eventually(lambda: client.queue("q").stats().dead and client.job("job").last_run)
    assert shown in cli("messages", "q", "--state", "dead").stdout
    assert shown in cli("jobs", "job").stdout.partition("Latest error")[0]
    with TestClient(create_app(client, token=TOKEN), headers=BEARER) as http:
        message = Api(http).get("message", queue="q", id="m")
        assert f"{message['error_type']}: {message['error_message']}".startswith(shown)
        assert any(f"The last run failed: {shown}" in text for *_, text in Api(http).troubles())


def test_rejection_is_listed_by_its_reason_and_its_cause(cli, client):
    @client.queue("q").handler()
    def reject(message):
        try:
            int("many")
        except ValueError as error:
            raise latchwork.Reject("no amount") from error

    client.queue("q").send(1)
    with client.running():
        eventually(lambda: client.queue("q").stats().dead)
    assert "no amount (ValueError: invalid literal" in cli("messages", "q", "--state", "dead").stdout


@pytest.mark.parametrize(("fail", "shown"), FAILURES)
def test_traceback_that_was_stored_alone_is_listed_the_same(fail, shown):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        fail()
    assert shown in headline(latchwork.Message("m", 1, error="".join(traceback.format_exception(caught.value))))
