import re

import pytest
from fastapi import FastAPI, HTTPException
from starlette.applications import Starlette
from starlette.responses import RedirectResponse

import latchwork
from latchwork.web import create_app
from tests.support.docs import ROOT
from tests.web.support import BEARER, TOKEN

SEND = {"url": "/api/messages/send", "json": {"queue": "mail", "body": 1}}


def routes(app, method):
    found = [route.path for route in app.routes if route.path.startswith("/api") and method in route.methods]
    assert found
    return found


@pytest.fixture
def app(client):
    return create_app(client, token=TOKEN)


@pytest.mark.parametrize("header", [b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9", f"Basic {TOKEN}".encode()])
def test_no_data_and_no_change_without_the_token(app, visit, header):
    http = visit(app, headers={b"Authorization": header})
    assert {http.get(path, params={"token": TOKEN}).status_code for path in [*routes(app, "GET"), "/metrics"]} == {401}
    assert {http.post(path, json={}).status_code for path in routes(app, "POST")} == {401}


def test_it_cannot_be_made_open_to_all(client):
    with pytest.raises(latchwork.ConfigError, match="LATCHWORK_WEB_TOKEN"):
        create_app(client)
    with pytest.raises(latchwork.ConfigError, match="empty"):
        create_app(client, token=" ")


def test_the_token_of_the_environment_may_have_a_line_end(client, visit, monkeypatch):
    monkeypatch.setenv("LATCHWORK_WEB_TOKEN", f"{TOKEN}\r\n")
    assert visit(create_app(client)).get("/api/queues", headers={"Authorization": f"bearer  {TOKEN}"}).is_success


def is_staff(request):
    return request.cookies.get("role") == "staff"


async def is_staff_async(request):
    return is_staff(request)


@pytest.mark.parametrize("authorize", [is_staff, is_staff_async, lambda request: is_staff_async(request)])
def test_the_applications_own_check_decides(client, visit, authorize):
    app = create_app(client, authorize=authorize)
    assert visit(app, cookies={"role": "staff"}).post(**SEND).status_code == 200
    assert visit(app, cookies={"role": "guest"}, headers=BEARER).post(**SEND).status_code == 403
    assert client.queue("mail").stats().pending == 1


def test_a_token_admits_beside_the_applications_check(client, visit):
    app = create_app(client, token=TOKEN, authorize=is_staff)
    visitors = visit(app, headers=BEARER), visit(app, cookies={"role": "staff"}), visit(app)
    assert [http.get("/api/queues").status_code for http in visitors] == [200, 200, 401]


def test_a_check_that_does_not_return_true_admits_nobody(client, visit):
    def challenges(request):
        raise HTTPException(401, "who?", {"WWW-Authenticate": "Basic"})

    def breaks(request):
        raise ValueError("a secret")

    challenged, broken, redirected = (
        visit(create_app(client, authorize=check), raise_server_exceptions=False).get("/api/queues")
        for check in (challenges, breaks, lambda request: RedirectResponse("/login"))
    )
    assert (challenged.status_code, challenged.headers["WWW-Authenticate"]) == (401, "Basic")
    assert (broken.status_code, "secret" in broken.text) == (500, False)
    assert redirected.status_code == 403


def test_read_only_refuses_every_change(client, open_api):
    api = open_api(client, read_only=True)
    assert api.get("overview")["read_only"]
    assert {api.http.post(path, json={}).status_code for path in routes(api.http.app, "POST")} == {403}


def test_get_changes_nothing(api):
    assert {api.http.get(path).status_code for path in routes(api.http.app, "POST")} == {405}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://testserver"}, 200),
        ({"Origin": "https://outside.example", "Sec-Fetch-Site": "same-origin"}, 200),  # behind a proxy
        ({"Origin": "http://testserver:81"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_only_its_own_origin_may_change_anything(client, api, headers, status):
    assert api.http.post(**SEND, headers=headers).status_code == status
    assert client.queue("mail").stats().pending == (status == 200)


def test_a_request_that_is_too_large_is_refused_without_a_declared_length(api):
    chunks = (b" " * 2**20 for _ in range(5))
    assert api.http.post(SEND["url"], content=chunks, headers={"Content-Type": "application/json"}).status_code == 413


@pytest.mark.parametrize("path", ["/", "/static/app.js", "/api/queues", "/missing"])
def test_every_answer_has_the_strict_headers(app, visit, path):
    headers = visit(app).get(path).headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


@pytest.mark.parametrize("framework", [Starlette, FastAPI])
@pytest.mark.parametrize("prefix", ["/ops/latchwork", "/ops/latchwork/"])
def test_it_works_under_a_prefix(client, visit, framework, prefix):
    outer = framework()
    outer.mount(prefix, create_app(client.aio, token=TOKEN))
    http = visit(outer, headers=BEARER)
    page = http.get("/ops/latchwork")
    assets = re.findall(r'(?:href|src)="(.+?)"', page.text)
    assert {http.get(str(page.url.join(path))).status_code for path in [*assets, "api/overview", "metrics"]} == {200}


def test_the_manual_lists_every_route(app):
    documented = set(re.findall(r"`(/api/[\w/]+)`", (ROOT / "docs/dashboard.md").read_text("utf-8")))
    assert documented == {*routes(app, "GET"), *routes(app, "POST")}
