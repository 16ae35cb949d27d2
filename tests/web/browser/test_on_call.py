"""Actions hit what was clicked, the page holds still, and what it says is true."""

import os
import re
import threading
from datetime import UTC, datetime

import pytest
from msgspec import Raw
from playwright.sync_api import expect
from starlette.responses import RedirectResponse

import latchwork
from latchwork import Outgoing, Recurring
from latchwork._registry import presence
from latchwork.web import create_app, serve
from tests.support.calendar import YEARLY
from tests.support.processes import listen, report
from tests.support.waiting import eventually
from tests.web.browser.hands import find, go, open_row, press, refresh, says, shows
from tests.web.support import TOKEN, bury, yearly_job

pytestmark = pytest.mark.slow

MAIL = "queue?name=mail"
CLOCK = r"(\w+ \d+, \d{4}, )?\d\d:\d\d:\d\d"  # with its date, if midnight lies between then and now


@pytest.fixture
def mail(client):
    return client.queue("mail")


@pytest.fixture
def gate():
    """For handlers to wait at."""
    gate = threading.Event()
    yield gate
    gate.set()


def bodies(queue, state="pending"):
    return [message.body for message in queue.messages(state)]


def test_a_dead_row_opens_and_requeues_its_own_message(page, enter, mail):
    bury(mail, ["100", "x" * 3000], "first", id="pay")
    bury(mail, ["999"], "second", id="pay")
    mail.send("namesake", id="pay", delay=600)
    enter(at=f"{MAIL}&state=dead")
    open_row(page, "first").get_by_role("link", name="Show all").click()
    expect(page.locator("[open] pre").first).to_contain_text("x" * 3000)
    press(page, "Requeue")
    says(page, "Requeued “pay”")
    assert (bodies(mail)[0][0], bodies(mail, "dead")) == ("100", [["999"]])


@pytest.mark.parametrize(("row", "left"), [("running", ["successor"]), ("pending", ["first"])])
def test_cancel_spares_the_other_message_of_its_id(page, enter, mail, row, left):
    mail.send("first", id="m")
    [delivery] = mail.receive(lease=600)
    mail.send("successor", id="m", if_exists="replace", delay=600)
    enter(at=f"{MAIL}&state={row}")
    press(page, "Cancel", "Cancel message", within=open_row(page, "m"))
    delivery.retry(delay=600)
    assert bodies(mail) == left


def test_a_send_that_is_repeated_after_an_error_is_one_message(page, enter, mail):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    mail.send(0, delay=600)
    enter(at=MAIL)
    page.route("**/messages/send", lose_the_answer, times=1)
    press(page, "Send a message")
    page.get_by_label("Body").fill("1")
    press(page, "Send")
    expect(page.get_by_role("dialog")).to_contain_text("will not do it twice")
    [delivery] = mail.receive()
    delivery.ack()  # so its id is free again
    press(page, "Send")
    says(page, f"Sent {delivery.id}")
    assert bodies(mail) == [0]


def test_a_purge_that_is_confirmed_anew_is_no_repeat_of_an_unanswered_one(page, enter, mail):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    def purge_unanswered():
        page.route("**/queues/purge", lose_the_answer, times=1)
        press(page, "Purge")
        press(page, "Purge", within=page.get_by_role("dialog"))
        expect(page.get_by_role("dialog")).to_contain_text("will not do it twice")

    mail.send(0, delay=600)
    enter(at=MAIL)
    purge_unanswered()
    press(page, "Back")
    mail.send_many(Outgoing(n, delay=600) for n in (1, 2))
    purge_unanswered()
    mail.send("later", delay=600)
    press(page, "Purge", within=page.get_by_role("dialog"))
    says(page, "Deleted 2 messages")
    assert bodies(mail) == ["later"]


def test_reschedule_asks_for_a_value_and_takes_a_time_in_a_named_zone(page, enter, mail):
    due = mail.send(1, id="m", delay=600).due
    enter(at=f"{MAIL}&id=m")
    press(page, "Reschedule")
    dialog = page.get_by_role("dialog")
    page.get_by_label("Due in").press("Enter")
    expect(dialog).to_contain_text("Give a delay")
    expect(page.get_by_label("Zone")).to_have_value("America/New_York")
    page.get_by_label("date and time").fill("2040-03-11T02:30")
    press(page, "Reschedule", within=dialog)
    expect(dialog).to_contain_text("skip this time")
    assert mail.get("m").due == due
    page.get_by_label("date and time").fill("2040-01-31T09:00")
    press(page, "Reschedule", within=dialog)
    says(page, "Rescheduled “m”")
    assert mail.get("m").due == datetime(2040, 1, 31, 14, tzinfo=UTC)


@pytest.mark.parametrize("place", ["jobs", ""])
def test_the_same_spot_resumes_the_job_that_it_paused(page, enter, client, place):
    for name in "ab":
        client.cron(YEARLY, name=name)(lambda: None)
    with yearly_job(client, "c"):
        enter(at=place)
        button = page.get_by_role("row", name="c 0 0").get_by_role("button", name="Pause")
        button.hover()
        box = button.bounding_box()
        spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.click(*spot)
        says(page, "Paused the job “c”")
        expect(page.get_by_role("button", name="Resume")).to_be_visible()
        page.mouse.click(*spot)
        says(page, "Resumed the job “c”")
        assert not any(job.paused for job in client.jobs())


def test_a_jobs_runs_show_where_they_are_and_the_waiting_are_cancelled(page, enter, client, gate):
    with yearly_job(client, "slow", lambda: gate.wait(60)):
        enter(at="job?name=slow")
        for runs in 1, 2, 3:
            press(page, "Run now")
            expect(page.locator("tbody tr")).to_have_count(runs)
        refresh(page)
        expect(page.get_by_role("row", name="running")).to_contain_text(re.compile(f"{CLOCK}.*pid {os.getpid()}"))
        press(page, "Cancel all waiting", "Cancel 2 runs")
        says(page, "Cancelled 2 waiting runs of “slow”")
        gate.set()
        eventually(lambda: not client.job("slow").runs)
        assert len(client.job("slow").history) == 1


def hang(url, namespace):
    def forever(*_):
        report("running")
        threading.Event().wait()

    presence._TTL = 1.5
    client = latchwork.Client(url, namespace=namespace)
    client.cron(YEARLY, name="report")(lambda: forever())
    client.queue("mail").handler(lease=2)(lambda message: forever())
    with client.running():
        client.job("report").trigger()
        client.queue("mail").send(1)
        listen()


def test_runs_of_the_only_worker_show_as_crashed_once_it_is_killed(page, enter, spawn, url, namespace):
    worker = spawn(hang, url, namespace)
    worker.expect("running"), worker.expect("running")
    enter(at="job?name=report")
    worker.kill()
    expect(page.locator(".tile", has_text="Last run")).to_contain_text("crashed")
    expect(page.locator(".tile", has_text="Running").locator("strong")).to_have_text("0")
    go(page, f"{MAIL}&state=running")
    shows(page, "1 run crashed")
    shows(page, "its worker is gone")


def dashboard(url, namespace):
    def announce(line, **_):
        report("link", line.split()[1])

    latchwork.web._serve.print = announce
    serve(latchwork.Client(url, namespace=namespace), port=0)


def test_a_frozen_dashboard_is_not_live_and_can_be_signed_out_of(page, spawn, url, namespace, mail):
    mail.send(1)
    process = spawn(dashboard, url, namespace)
    page.goto(process.expect("link"))
    expect(page.locator("header")).to_contain_text("Live")
    process.freeze()
    expect(page.get_by_role("alert")).to_contain_text(re.compile(f"not answering.*is from {CLOCK}"))
    expect(page.locator("header")).not_to_contain_text("Live")
    press(page, "Sign out")
    assert "mail" not in page.content()


@pytest.mark.parametrize("ending", ["refusal", "redirect"])
def test_the_end_of_the_applications_login_takes_the_data_away(page, host, client, mail, ending):
    ended = threading.Event()
    inner = create_app(client, authorize=lambda request: not ended.is_set())

    async def application(scope, receive, send):
        await (RedirectResponse("/login") if ended.is_set() and ending == "redirect" else inner)(scope, receive, send)

    mail.send(1)
    page.goto(host(application))
    shows(page, "mail")
    ended.set()
    refresh(page)
    expect(page.locator("header")).to_contain_text("Signed out")
    assert "mail" not in page.content()


def test_a_long_list_is_counted_exactly_and_reached_anywhere(page, enter, mail):
    mail.send(0, delay=5)
    mail.send_many(Outgoing(n, id=f"m{n}", delay=1800) for n in range(12_346))
    mail.send_many(Outgoing(n, id=f"far{n}", at=datetime(2040, 1, 1, n, tzinfo=UTC)) for n in range(24))
    enter(at=MAIL)
    expect(page.locator(".bar", has_text="1 h").locator("b")).to_have_text("12,347")
    ids = page.locator("summary .name")
    page.get_by_role("link", name="Last").click()
    expect(ids.first).to_have_text("m12345")
    page.get_by_role("link", name="Earlier").click()
    expect(ids.last).to_have_text("m12344")
    page.get_by_role("link", name="Go to a time").click()
    page.get_by_label("Show those due from").fill("2040-01-01T22:00")
    page.get_by_label("Zone").select_option("UTC")
    press(page, "Go")
    expect(ids).to_have_text(["far22", "far23"])


def test_the_view_stays_while_the_queue_drains(page, enter, mail):
    def drain():
        for delivery in mail.receive(limit=20):
            delivery.ack()
        refresh(page)

    mail.send_many(Outgoing(n, id=f"m{n}.") for n in range(70))
    enter(at=MAIL)
    shows(page, "m24.")
    page.evaluate("scrollTo(0, 700)")
    top = page.locator(".rows").bounding_box()["y"]
    drain()
    assert page.locator(".rows").bounding_box()["y"] == pytest.approx(top, abs=1)
    row = open_row(page, "m30.")
    top = row.bounding_box()["y"]
    drain()
    assert row.bounding_box()["y"] == pytest.approx(top, abs=1)
    expect(row.locator("pre")).to_be_visible()
    expect(row.get_by_role("button", name="Cancel")).to_be_disabled()


def test_bodies_keep_their_digits_and_characters_and_a_long_id_stays_small(page, enter, client):
    queue = client.queue("mail", Raw)
    queue.send(Raw(b"[19.90,12345678901234567.89]"), id="i" * 900)
    queue.send(Raw(f'"{"字" * 1000}"'.encode()), id="long")
    enter(at=MAIL)
    shows(page, "19.90, 12345678901234567.89")
    assert page.locator("summary").first.bounding_box()["height"] < 80
    expect(open_row(page, "long").locator("pre")).to_have_text(re.compile('^"字+$'))


def test_the_last_run_is_when_it_ran_not_when_it_was_due(page, enter, client):
    with yearly_job(client, "report"):
        enter(at="job?name=report")
        press(page, "Run for a time")
        page.get_by_label("Tick").fill("2020-01-01T00:00")
        press(page, "Trigger")
        expect(page.locator(".tile", has_text="Last run")).to_contain_text(re.compile(r"done(now|\d+ s ago)"))
        assert client.job("report").last_run.due.year == 2020


def test_revoke_says_when_the_lock_passes_on(page, enter, client):
    client.lock("order:42", ttl=3600).acquire()
    enter(at="locks")
    expect(page.locator(".people time")).to_contain_text(re.compile(CLOCK))
    press(page, "Revoke", "Revoke")
    says(page, re.compile(f"Revoked “order:42”.*at the latest in (59 min|1 h).*{CLOCK}"))


def test_an_emptied_page_a_double_match_and_a_mistyped_queue_get_true_words(page, enter, mail):
    for n in range(26):
        bury(mail, n, id=f"d{n}.", tag="d0." if n in (1, 2) else None)
    enter(at=f"{MAIL}&state=dead")
    page.get_by_role("link", name="Later").click()
    press(page, "Requeue", within=open_row(page, "d25."))
    shows(page, "25 dead messages are elsewhere")
    find(page, "d0.")
    page.get_by_role("link", name="2 messages with this tag").click()
    expect(page.locator("summary .name")).to_have_text(["d1.", "d2."])
    go(page, "queue?name=mial")
    shows(page, "There is no queue with this name")


def test_a_worker_is_found_by_what_it_runs_and_stays_listed_as_it_shuts_down(page, enter, client, mail, gate):
    def serve_until_told():
        with client.running(grace=60):
            told.wait(60)

    mail.handler(lambda message: gate.wait(60))
    mail.send(1, id="m")
    told, worker = threading.Event(), threading.Thread(target=serve_until_told)
    worker.start()
    try:
        eventually(lambda: mail.stats().running)
        enter(at=f"{MAIL}&id=m")
        expect(page.locator(".story")).to_contain_text(re.compile(f"Started.*{CLOCK} on .* pid {os.getpid()}"))
        told.set()
        for match in os.getpid(), "mail":
            go(page, "locks")
            shows(page, "No lock")
            go(page, f"workers?match={match}")
            shows(page, "shutting down")
    finally:
        told.set(), gate.set(), worker.join()


def test_a_bulk_action_is_counted_an_error_is_plain_and_an_old_link_is_harmless(page, enter, mail):
    mail.send_many(Outgoing(n, id=n, tag="few") for n in range(3))
    enter(at=f"{MAIL}&tag=few")
    press(page, "Cancel all")
    expect(page.get_by_role("dialog")).to_contain_text("(3 now)")
    press(page, "Back")
    press(page, "Send a message")
    page.get_by_label("Body").fill("1")
    page.get_by_label("Id", exact=True).fill("1")
    press(page, "Send")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_have_text(re.compile("^This id is in use[^=_]*$"))
    press(page, "Back")
    page.goto(f"{page.url.partition('#')[0]}#token=old-{TOKEN}")
    says(page, "still signed in")
    shows(page, "Pending messages")


def test_dead_messages_are_tended_by_their_error(page, enter, mail):
    for n in range(3):
        bury(mail, n, f"no order {1000 + n}")
    bury(mail, 9, "answered 410")
    enter(at=f"{MAIL}&state=dead")
    press(page, "Requeue group", "Requeue 3", within=page.get_by_role("row", name="no order"))
    says(page, "Requeued 3 messages of “mail” with the error “no order …”")
    assert (bodies(mail), bodies(mail, "dead")) == ([0, 1, 2], [9])


def test_a_group_with_a_blank_error_has_a_name(page, enter, mail):
    for n in range(2):
        bury(mail, n, "")
    enter(at=f"{MAIL}&state=dead")
    press(page, "Delete group", "Delete 2", within=page.get_by_role("row", name="(blank)"))
    says(page, "with the error “(blank)”")


def test_a_cron_schedule_in_utc_says_so_to_a_reader_elsewhere(page, enter, mail):
    mail.schedule_many([Recurring(1, id="a", cron="0 9 * * *"), Recurring(1, id="b", every=60)])
    enter(at=f"{MAIL}&view=schedules")
    expect(page.locator("td[data-title=Schedule]")).to_have_text(["0 9 * * * UTC", "every 60 s"])


def test_a_halted_key_leads_to_its_remedy(page, enter, client):
    queue = client.queue("mail", int)
    queue.handler(ordered=True)(lambda message: None)
    client.queue("mail").send_many([Outgoing("no number", id="bad", key="a"), Outgoing(1, key="a")])
    queue.send_many(Outgoing(n, key="long", delay=600) for n in range(5))
    assert queue.receive() == []
    enter()
    page.get_by_role("link", name="halted").click()
    expect(page.locator(".card", has_text="Longest lines").locator("tbody .name")).to_have_text(["long", "a"])
    press(page, "Delete", "Delete", within=page.get_by_role("row", name="bad"))
    assert [delivery.body for delivery in queue.receive()] == [1]


def test_a_run_shows_its_progress_is_aborted_and_keeps_its_story(page, enter, client, mail):
    @mail.handler(retain=600)
    def work(message):
        message.report("halfway")
        if message.body == "slow":
            message.lease.wait_lost(60)
        return 2**60 + 1

    with client.running():
        mail.send_many([Outgoing("slow", id="slow"), Outgoing("quick", id="quick")])
        enter(at=f"{MAIL}&id=slow")
        shows(page, "halfway")
        press(page, "Abort", "Abort")
        expect(page.locator(".story")).to_contain_text("cancelled")
        find(page, "quick")
        expect(page.locator("figure", has_text="Result")).to_contain_text(str(2**60 + 1))


def test_a_schedule_is_found_run_paused_and_deleted(page, enter, mail):
    mail.schedule_many(Recurring(n, id=f"customer:{n}", every=3600) for n in range(40))
    enter(at=f"{MAIL}&view=schedules")
    page.get_by_label("Find by start").fill("customer:39")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    row = page.locator("tbody tr")
    press(page, "Pause", within=row)
    expect(row).to_contain_text("paused")
    press(page, "Run now")
    says(page, "Added a run")
    assert bodies(mail) == [39]
    press(page, "Delete", "Delete")
    assert (mail.get_schedule("customer:39"), mail.stats().schedules) == (None, 39)


def test_who_waits_for_whom_is_shown(page, enter, client):
    def wait_inside():
        with client.lock("outer"), client.lock("inner", wait=60):
            pass

    waiter = threading.Thread(target=wait_inside)
    with client.lock("inner"):
        waiter.start()
        enter(at="locks")
        expect(page.locator(".card", has_text="Who waits for whom")).to_contain_text("outerinner")
    waiter.join()


@pytest.mark.parametrize(("place", "title"), [("queue", "Queues"), ("job?name=", "Jobs"), ("workers/", "Workers")])
def test_an_address_without_a_name_leads_to_the_listing(page, enter, place, title):
    enter(at=place)
    expect(page.locator("h1")).to_have_text(title)


def test_schedules_page_both_ways(page, enter, mail):
    mail.schedule_many(Recurring(n, id=f"s{n:02}", every=3600) for n in range(60))
    enter(at=f"{MAIL}&view=schedules")
    for link, first in ("Later", "s25"), ("Later", "s50"), ("Earlier", "s25"), ("Earlier", "s00"):
        page.get_by_role("link", name=link).click()
        expect(page.locator("tbody .name").first).to_have_text(first)
    expect(page.get_by_role("link", name="Earlier")).to_have_count(0)
