"""Servers that evict, are full, or forbid something."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import latchwork
from tests.support import docs
from tests.support.waiting import eventually
from tests.topologies.jobs import acl_user, denied, do_everything


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "allkeys-random"])
def test_server_that_evicts_is_refused_with_the_fix(own_server, connect_lw, policy):
    server = own_server("maxmemory 50mb", f"maxmemory-policy {policy}")
    client = connect_lw(server.url)
    client.queue("q").handler(lambda message: None)
    for attempt in client.lock("a").acquire, lambda: client.queue("q").send(1), lambda: client.running().__enter__():
        with pytest.raises(latchwork.ConfigError, match=f"{policy}.*noeviction.*allow_eviction=True"):
            attempt()
    assert server.redis.dbsize() == 0
    assert connect_lw(server.url, allow_eviction=True).lock("a").try_acquire()


def test_policy_without_a_memory_limit_evicts_nothing(own_server, connect):
    assert connect(own_server("maxmemory-policy allkeys-lru").url).lock("a").try_acquire()


def test_eviction_turned_on_later_stops_new_work_only(own_server, connect):
    server = own_server("maxmemory 50mb")
    client = connect(server.url)
    with client.lock("a"):
        server.redis.config_set("maxmemory-policy", "allkeys-lru")
        client.servers()
        with pytest.raises(latchwork.ConfigError, match="allkeys-lru"):
            client.lock("b").acquire()
    assert connect(server.url, allow_eviction=True).locks() == []


def test_volatile_policy_under_pressure_loses_nothing(own_server, connect):
    server = own_server("maxmemory 5mb", "maxmemory-policy volatile-lru")
    client = connect(server.url)
    client.queue("q").send_many(range(100))
    with client.lock("a"):
        for n in range(200):
            server.redis.set(f"cache:{n}", b"x" * 50_000, ex=600)
        assert server.redis.info("stats")["evicted_keys"] > 0
        assert client.lock("a").try_acquire() is None
    assert [message.body for message in client.queue("q").messages()] == list(range(100))
    with pytest.raises(latchwork.ConfigError, match="volatile-lru"):
        client.plain_lock("has-a-ttl").acquire()


def test_full_server_refuses_sends_but_locks_and_drains(own_server, connect_lw):
    server = own_server()
    client = connect_lw(server.url)
    queue = client.queue("q")
    queue.send_many(range(20))
    server.redis.config_set("maxmemory", 1)
    with pytest.raises(latchwork.Unavailable, match="out of memory"):
        queue.send("one too many")
    handled = []
    queue.handler(lambda message: handled.append(message.body))
    with client.lock("a"), client.running():
        eventually(lambda: len(handled) == 20)
    assert sorted(handled) == list(range(20))


def test_config_is_not_needed(own_server, connect):
    hidden = 'rename-command CONFIG ""'
    do_everything(connect(own_server(hidden).url))
    with pytest.raises(latchwork.ConfigError, match="allkeys-lru"):
        connect(own_server(hidden, "maxmemory 50mb", "maxmemory-policy allkeys-lru").url).lock("a").acquire()


def test_server_without_info_needs_both_answers_from_the_user(own_server, connect):
    url = acl_user(own_server(), "-info")
    with pytest.raises(latchwork.ConfigError, match="replicas= and allow_eviction=True"):
        connect(url, namespace="latchwork").lock("a").acquire()
    assert connect(url, namespace="latchwork", replicas=0, allow_eviction=True).lock("a").try_acquire()


def test_acl_rules_of_the_manual_are_enough(own_server, connect_lw, caplog):
    server = own_server()
    do_everything(connect_lw(acl_user(server).replace("/0", "/2"), namespace="latchwork"))
    assert denied(server) == []
    assert "subscribe" not in caplog.text


def test_acl_rules_of_the_manual_name_every_command_of_the_scripts():
    lua = "".join(path.read_text("utf-8") for path in docs.ROOT.glob("src/**/*.lua"))
    used = {f"+{command.lower()}" for command in re.findall(r"redis\.p?call\('(\w+)'", lua)}
    assert used
    assert used <= set(re.findall(r"\+\w+", (docs.ROOT / "docs/production.md").read_text("utf-8")))


def test_other_namespace_is_refused_by_the_acl(own_server, connect_lw):
    with pytest.raises(latchwork.ConfigError, match="ACL"):
        connect_lw(acl_user(own_server()), namespace="other").lock("a").acquire()


def test_user_without_channels_works_by_timers_and_is_told_once(own_server, connect, caplog):
    client = connect(acl_user(own_server(), "resetchannels"), namespace="latchwork")
    with ThreadPoolExecutor() as pool:
        with client.lock("a"):
            waiting = pool.submit(client.lock("a").acquire)
            eventually(lambda: "slower timers" in caplog.text)
        waiting.result(20).release()
    do_everything(client)
    assert caplog.text.count("slower timers") == 1
