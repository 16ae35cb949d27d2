import pytest
from starlette.testclient import TestClient

from latchwork.web import create_app
from tests.web.support import BEARER, TOKEN, Api


@pytest.fixture(autouse=True)
def no_ambient_token(monkeypatch):
    monkeypatch.delenv("LATCHWORK_WEB_TOKEN", raising=False)


@pytest.fixture
def visit(cleanup):
    """`visit(app, headers=...)` is an HTTP client of an ASGI application."""
    return lambda app, **options: cleanup.enter_context(TestClient(app, **options))


@pytest.fixture
def open_api(visit):
    return lambda client, **options: Api(visit(create_app(client, token=TOKEN, **options), headers=BEARER))


@pytest.fixture
def api(client, open_api):
    return open_api(client)
