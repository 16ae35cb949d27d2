import pytest
from playwright.sync_api import expect

from tests.web.support import bury, yearly_job

pytestmark = pytest.mark.slow


def test_a_refresh_keeps_what_is_typed_opened_and_selected(page, enter, client):
    queue = client.queue("mail")
    queue.send("select me", id="m1", delay=600)
    enter("Queues", "mail")
    page.get_by_text("m1").click()
    page.keyboard.press("/")
    page.keyboard.type("half")
    queue.send(1, id="m2")  # comes before it, and brings a banner
    expect(page.locator("summary .name")).to_have_text(["m2", "m1"])
    page.keyboard.type(" typed")
    expect(page.get_by_label("Find by id or tag")).to_have_value("half typed")

    page.locator("[open] pre").select_text()
    queue.reschedule("m2", delay=900)
    expect(page.locator("summary .name")).to_have_text(["m1", "m2"])
    assert page.evaluate("getSelection().toString()").strip() == '"select me"'


def test_the_keyboard_is_enough_and_focus_follows_a_row_that_moves(page, enter, client):
    # Only the last letter typed rules out "main". The list for fewer letters is replaced, and would take focus with it.
    for name in "mail-a", "mail-b", "main":
        client.queue(name).send(1, delay=600)
    enter("Queues")
    page.keyboard.press("/")
    page.keyboard.type("MAIL")
    expect(page.locator("tbody a")).to_have_text(["mail-a", "mail-b"])
    for key in ["Tab"] * 4 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("tbody a")).to_have_text(["mail-b", "mail-a"])
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("tbody a")).to_have_text(["mail-a", "mail-b"])
    assert not client.queue("mail-b").stats().paused


def test_it_says_when_the_server_is_away_and_recovers(page, enter, connect, proxy):
    enter("Queues", client=connect(proxy.url))
    proxy.refuse()
    expect(page.get_by_role("alert")).to_contain_text("The server is away")
    proxy.restore()
    connect().queue("back").send(1)
    expect(page.locator("tbody")).to_contain_text("back")
    expect(page.locator("#outage")).to_be_empty()


def test_every_page_fits_a_phone_in_the_dark(page, enter, client):
    long = "n" * 300
    bury(client.queue(long), long, long, id=long)
    bury(client.queue(long), long, long)
    client.queue(long).schedule(long, id=long, tag=long, every=3600)
    client.queue(long).send(1, key=long, delay=600)
    parts = [f"queue?name={long}&{part}" for part in (f"id={long}", "state=dead", "view=keys", "view=schedules")]
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    with client.lock(long), yearly_job(client, long):
        enter()
        home = page.url.partition("#")[0]
        for place in "", "locks", "queues", *parts, "jobs", f"job?name={long}", "workers":
            page.goto(f"{home}#/{place}")
            page.reload()
            expect(page.locator("main")).to_contain_text(long)
            edge = "Math.max(...[...document.querySelectorAll('main *')].map(e => e.getBoundingClientRect().right))"
            assert page.evaluate(edge) <= 360, place
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 16, 22)"
