import pytest
from fastapi import FastAPI
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from latchwork.web import create_app
from tests.web.support import TOKEN

pytestmark = pytest.mark.slow


def test_the_link_signs_in_under_a_prefix_and_leaves_the_token_nowhere(page, host, client):
    outer = FastAPI()
    outer.mount("/ops", create_app(client, token=TOKEN))
    requests = []
    page.on(
        "request", lambda request: requests.append(request.url.partition("#")[0] + request.headers.get("referer", ""))
    )
    address = host(outer)
    page.goto(f"{address}/ops#token={TOKEN}")
    expect(page.locator("h1")).to_have_text("All is well")
    assert page.url == f"{address}/ops/#/"
    page.reload()
    expect(page.locator("h1")).to_have_text("All is well")
    assert TOKEN not in "".join(requests)
    assert page.context.cookies() == []


def test_the_form_refuses_a_wrong_token_and_signing_out_hides_the_data(page, host, client):
    client.queue("payroll").send(1)
    page.goto(f"{host(create_app(client, token=TOKEN))}/#/queues")
    page.get_by_label("Token").fill("口令")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("That token is not right")
    page.get_by_label("Token").fill(f" {TOKEN} ")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("payroll")
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    assert "payroll" not in page.content()


def test_another_origin_cannot_use_the_applications_cookie(page, host, client):
    dashboard = host(create_app(client, authorize=lambda request: request.cookies.get("role") == "staff"))
    page.goto(dashboard)
    expect(page.locator("main")).to_contain_text("does not allow you here")
    page.context.add_cookies([{"name": "role", "value": "staff", "url": dashboard}])
    page.reload()
    expect(page.locator("h1")).to_have_text("All is well")

    form = f"""<form method=post enctype=text/plain action={dashboard}/api/queues/pause>
        <input name='{{"name": "mail' value='"}}'><button>Go</button></form>"""
    page.goto(host(HTMLResponse(form)))
    page.get_by_role("button").click()
    expect(page.locator("body")).to_contain_text("another origin")
    assert client.queues() == []


def test_read_only_shows_no_action(page, enter, client):
    client.queue("mail").send(1, id="first")
    enter("Queues", "mail", read_only=True)
    page.get_by_text("first").click()
    expect(page.locator("header")).to_contain_text("Read-only")
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
