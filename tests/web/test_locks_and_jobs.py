import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import time_machine

import latchwork
from tests.support.calendar import FAR_MONTH
from tests.support.waiting import eventually
from tests.web.support import ODD_NAMES, fail, yearly_job


def test_a_lock_with_a_long_wait_is_trouble_and_comes_first(client, api, monkeypatch):
    client.lock("a-quiet").acquire()
    with ThreadPoolExecutor() as pool, client.lock("z-stuck") as lease:
        pool.submit(lambda: client.lock("z-stuck", wait=30).acquire().release())
        eventually(lambda: client.lock("z-stuck").status().waiting)
        stuck, quiet = api.get("locks")["locks"]
        assert (stuck["name"], stuck["holders"][0]["token"], stuck["waiting"]) == ("z-stuck", lease.token, 1)
        assert quiet["name"] == "a-quiet"
        monkeypatch.setattr("latchwork.web._trouble._TOO_LONG", 0)
        [(kind, name, text)] = api.troubles()
    assert (kind, name) == ("lock", "z-stuck")
    assert text.startswith("1 waiting for up to ")
    assert text.endswith(f"(pid {os.getpid()})")


def test_ages_go_by_the_clock_of_the_server(client, api):
    before = time.time()
    with client.lock("held"), time_machine.travel(before + 86400):
        assert abs(api.get("overview")["now"] - before) < 600
        assert float(api.http.get("/metrics").text.split("\nlatchwork_lock_longest_hold_seconds ")[1].split()[0]) < 600


def test_long_lists_of_locks_and_holders_are_cut_and_counted(client, api):
    for n in range(210):
        client.lock(f"order:{n}").acquire()
    for _ in range(25):
        client.semaphore("pool", 30).acquire()
    listing = api.get("locks")
    assert (len(listing["locks"]), listing["total"]) == (200, 211)
    [pool] = api.get("locks", match="pool")["locks"]
    assert (len(pool["holders"]), pool["holding"], pool["limit"]) == (20, 25, 30)


def test_viewers_share_one_listing_of_the_locks(connect, proxy, open_api):
    api = open_api(connect(proxy.url))
    api.post("messages/send", queue="connects", body=1)
    proxy.hold_replies()
    with ThreadPoolExecutor(8) as pool:
        before = proxy.count(b"{lock:5}")
        viewers = [pool.submit(api.get, "locks") for _ in range(8)]
        eventually(lambda: all(viewer.running() for viewer in viewers))
        proxy.release()
        assert [viewer.result()["total"] for viewer in viewers] == [0] * 8
    assert 1 <= proxy.count(b"{lock:5}") - before <= 3  # a script may have to be loaded


def test_a_lease_is_revoked_under_any_name(client, api):
    leases = {name: client.semaphore(name, 2, ttl=3).acquire() for name in ODD_NAMES}
    for lock in api.get("locks")["locks"]:
        api.post("locks/revoke", name=lock["name"], token=lock["holders"][0]["token"])
    for lease in leases.values():
        assert lease.wait_lost(20)
        with suppress(latchwork.LeaseLost):
            lease.release()


@pytest.mark.parametrize(("token", "status"), [(1, 404), ("1", 400)])
def test_a_wrong_token_revokes_nothing(client, api, token, status):
    with client.lock("a"):
        assert api.http.post("/api/locks/revoke", json={"name": "a", "token": token}).status_code == status
        assert not client.lock("a").status().holders[0].revoked


def test_a_job_is_triggered_paused_resumed_and_forgotten(client, api):
    name = "".join(ODD_NAMES)
    with yearly_job(client, name, fail):
        [worker] = api.get("workers")["workers"]
        assert (worker["pid"], worker["jobs"]) == (os.getpid(), [name])
        api.post("jobs/trigger", name=name)
        [outcome] = eventually(lambda: api.get("job", name=name)["history"])
        assert outcome["status"] == "failed"
        api.post("jobs/pause", name=name)
        assert [text for *_, text in api.troubles()] == [
            "The last run failed: RuntimeError: the <b>warehouse</b> is shut",
            "Paused",
        ]
        api.post("jobs/resume", name=name)
        assert api.get("jobs")["jobs"][0]["next_run"].endswith(f"-{FAR_MONTH:02}-01T00:00:00Z")
        assert api.http.post("/api/jobs/forget", json={"name": name}).status_code == 400
    assert api.get("job", name=name)["troubles"][0]["text"].startswith("No live process declares it")
    api.post("jobs/forget", name=name)
    assert api.http.get("/api/job", params={"name": name}).status_code == 404


@pytest.mark.slow
def test_a_listing_that_takes_long_is_not_taken_for_an_outage(client, connect, proxy, open_api):
    api = open_api(connect(proxy.url))
    with client.lock("far"):
        proxy.delay(0.025)
        assert api.get("locks")["total"] == 1


def test_an_absent_server_is_reported_and_outlived(connect, proxy, open_api):
    api = open_api(connect(proxy.url))
    proxy.refuse()
    with ThreadPoolExecutor() as pool:
        reading, scrape = pool.map(api.http.get, ["/api/overview", "/metrics"])
    assert reading.status_code == 503
    assert [line for line in scrape.text.splitlines() if line[0] != "#"] == ["latchwork_up 0.0"]
    proxy.restore()
    eventually(lambda: api.http.get("/api/overview").status_code == 200)
