import re
import signal
import sys

import httpx
import pytest

import latchwork
from tests.cli.test_demo import processes_with
from tests.support.reaper import scratch_folder
from tests.support.waiting import eventually


def sign_in(line):
    address, token = re.search(r"(http://127\.0\.0\.1:\d+)/#token=(\S+)", line).groups()
    return httpx.Client(base_url=address, headers={"Authorization": f"Bearer {token}"}, timeout=30, trust_env=False)


def test_dashboard_serves_the_namespace_read_only_until_ctrl_c(start, client):
    client.queue("emails").send(1)
    process = start("web", "--port", 0, "--read-only")
    with sign_in(process.stdout.readline()) as web:
        assert "emails" in web.get("/api/queues").text
        assert web.post("/api/queues/pause", json={"name": "emails"}).status_code == 403
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), process.stderr.read()) == (0, "")


@pytest.mark.parametrize("arguments", [["web"], ["demo", "--keep"]])
def test_missing_extra_is_named(cli, monkeypatch, arguments):
    for name in [name for name in sys.modules if name.startswith("latchwork.web")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "latchwork[web]" in cli(*arguments, status=1).stderr


@pytest.mark.slow
def test_kept_demo_has_trouble_in_all_three_and_leaves_nothing(start):
    folder = scratch_folder()
    process = start("demo", "--keep", "--port", 0, env={"TMPDIR": str(folder)})
    url = next(line for line in process.stdout if "LATCHWORK_URL=" in line).partition("=")[2]
    with sign_in(next(line for line in process.stdout if "#token" in line)) as web, latchwork.Client(url) as lw:
        assert "exports" in web.get("/api/queues").text
        eventually(lambda: lw.lock("inventory:rebuild").status().waiting == 2)
        eventually(lambda: lw.queue("emails").stats().dead and lw.queue("exports").stats().overdue)
        eventually(lambda: any(one.status == "failed" for one in lw.job("sync-prices").history))
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), process.stderr.read()) == (0, "")
    eventually(lambda: not processes_with(folder))
