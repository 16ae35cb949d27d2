import json
import shlex

import pytest

import latchwork
from tests.support.calendar import YEARLY
from tests.support.waiting import eventually


def findings(cli, *arguments, status=0):
    found = json.loads(cli("doctor", "--json", *arguments, status=status).stdout)
    assert all(one["fix"] for one in found if one["status"] != "ok")
    return {one["check"]: one for one in found}


def test_every_check_is_made_and_leaves_nothing_to_see(cli, client):
    checks = ["version", "persistence", "eviction", "replicas", "permissions", "latency", "queues", "jobs"]
    assert list(findings(cli)) == checks
    assert (client.locks(), client.queues()) == ([], [])


def test_server_that_can_lose_data_and_its_fixes(cli, own_server):
    server = own_server("maxmemory 50mb", "maxmemory-policy allkeys-lru", "appendonly no")
    found = findings(cli, "--url", server.url, status=1)
    assert (found["eviction"]["status"], found["persistence"]["status"]) == ("fail", "warn")
    for check in ("eviction", "persistence"):
        server.redis.execute_command(*found[check]["fix"].partition(",")[0].split())
    found = findings(cli, "--url", server.url)
    assert (found["eviction"]["status"], found["persistence"]["status"]) == ("ok", "ok")


def test_missing_permissions_and_their_fix(cli, own_server):
    server = own_server()
    server.redis.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~other:*", "+@all", "resetchannels")
    url = server.url.replace("//", "//app:pw@")
    fix = findings(cli, "--url", url, status=1)["permissions"]["fix"]
    server.redis.execute_command("ACL", "SETUSER", "app", "reset", "on", ">pw", *fix.split()[3:])
    assert findings(cli, "--url", url)["permissions"]["status"] == "ok"
    server.redis.execute_command("ACL", "SETUSER", "app", "resetchannels")
    assert "could not subscribe" in findings(cli, "--url", url)["permissions"]["detail"]


def test_user_who_may_only_read_queues(cli, own_server, namespace):
    server = own_server()
    keys = "%R~*", *(f"~{namespace}:{{{kind}*" for kind in ("lock", "shared", "cron"))
    server.redis.execute_command("ACL", "SETUSER", "app", "on", ">pw", "+@all", "&*", *keys)
    url = server.url.replace("//", "//app:pw@")
    assert "ACL" not in cli("locks", "--url", url).stderr
    assert "ACL" in cli("send", "q", "1", "--url", url, status=1).stderr
    assert findings(cli, "--url", url, status=1)["permissions"]["status"] == "fail"


def test_missing_replica(cli, own_server):
    assert findings(cli, "--url", own_server().url, "--replicas", 1, status=1)["replicas"]["status"] == "fail"


def test_slow_link(cli, proxy):
    proxy.delay(0.03)
    assert findings(cli, "--url", proxy.url)["latency"]["status"] == "warn"


def test_absent_server(cli, own_server):
    server = own_server()
    server.kill()
    assert cli("doctor", "--url", server.url, status=1).stdout.startswith("fail  server")


@pytest.mark.slow
def test_queue_that_its_worker_falls_behind_on(cli, client):
    queue = client.queue("q")
    queue.handler(rate=latchwork.Rate(1, per=3600))(lambda message: None)
    queue.send_many([1, 2, 3])
    with client.running():
        eventually(lambda: queue.stats().lateness > 10, 60)
        found = findings(cli)["queues"]
    assert found["status"] == "warn"
    assert "late: 2 overdue" in found["detail"]


def test_queue_with_no_worker_and_job_that_nobody_declares(cli, client):
    client.queue("q").send(1)
    client.cron(YEARLY, name="old job")(lambda: None)
    with client.running():
        pass
    found = findings(cli, status=1)
    assert (found["queues"]["status"], found["jobs"]["status"]) == ("fail", "fail")
    cli(*shlex.split(found["jobs"]["fix"].partition("latchwork ")[2]), "--yes")
    assert client.jobs() == []
