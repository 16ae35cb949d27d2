"""Locks on a server that is full, that refuses writes, or whose clock has jumped."""

import re
import time

import pytest

import latchwork
from latchwork import LockTimeout
from tests.locks.helpers import queued
from tests.support.processes import listen, report
from tests.support.waiting import eventually


def scripts_asked(server):
    stats = server.redis.info("commandstats")
    return sum(
        stats[name]["calls"] + stats[name]["rejected_calls"] for name in stats if name.startswith("cmdstat_eval")
    )


def test_plain_lock_waits_and_is_granted_on_a_full_server(own_server, connect_lw, background):
    server = own_server()
    lw = connect_lw(server.url)
    holder = lw.plain_lock("a").acquire()
    server.redis.config_set("maxmemory", 1)
    assert lw.plain_lock("a").try_acquire() is None
    with pytest.raises(LockTimeout):
        lw.plain_lock("a", wait=0.2).acquire()
    waiter = background(lw.plain_lock("a").acquire)
    holder.release()
    assert waiter.result(20).held


def test_plain_waiter_does_not_spin_on_a_server_that_turns_it_away_at_once(own_server, connect, background):
    server = own_server()
    server.redis.set("a", "theirs")
    waiter = background(connect(server.url).plain_lock("a").acquire)
    eventually(lambda: scripts_asked(server) > 3)
    (server.folder / "dump.rdb").mkdir()
    server.redis.config_set("save", "3600 1")
    server.redis.bgsave()
    eventually(lambda: server.redis.info("persistence")["rdb_last_bgsave_status"] == "err")
    before, began = scripts_asked(server), time.monotonic()
    eventually(lambda: scripts_asked(server) >= before + 5)
    assert time.monotonic() - began > 0.5
    server.redis.config_set("save", "")
    server.redis.delete("a")
    assert waiter.result(20).held


def test_status_and_the_list_work_on_a_server_that_refuses_writes(own_server, connect_lw, connect):
    server = own_server()
    lw = connect_lw(server.url)
    lease, lapsed = lw.lock("a").acquire(), lw.lock("litter", max_hold=0.3).acquire()
    assert lapsed.wait_lost(20)
    eventually(lambda: not lw.lock("litter").status().holders)
    server.redis.config_set("min-replicas-to-write", 1)
    for client in (lw, connect(server.url)):
        assert [status.name for status in client.locks()] == ["a"]
        assert [holder.token for holder in client.lock("a").status().holders] == [lease.token]
    server.redis.config_set("min-replicas-to-write", 0)


def test_scripts_touch_only_the_keys_that_they_declare(own_server, connect, background, namespace):
    server = own_server()
    lw = connect(server.url)
    with server.admin().monitor() as monitor:
        with lw.lock("a"):
            waiter = background(lw.lock("a").acquire)
            queued(lw, "a", 1)
        waiter.result(20).release()
        server.redis.echo("the end")
        while (words := (command := monitor.next_command())["command"].split(" ")) != ["ECHO", "the", "end"]:
            if words[0] in ("EVALSHA", "EVAL"):  # other calls may come between a NOSCRIPT and its EVAL
                count, rest = re.search(rf" (\d+) ({namespace}:.*)", command["command"], re.DOTALL).groups()
                keys = rest.split(" ")[: int(count)]
            elif command["client_type"] == "lua" and words[0] not in ("TIME", "SPUBLISH"):
                assert words[1] in keys


LOCKS = [
    lambda lw: lw.lock("mutex", ttl=2, wait=10),
    lambda lw: lw.semaphore("semaphore", 2, ttl=2, wait=10),
    lambda lw: lw.plain_lock("plain", ttl=2, wait=10),
    lambda lw: lw.plain_lock("given", value="v", ttl=2, wait=10),
    lambda lw: lw.plain_lock("timestamp", format="timestamp", ttl=2, wait=10),
]


def hold_all_and_wait(url, namespace):
    lw = latchwork.Client(url, namespace=namespace)
    for lock in LOCKS:
        lock(lw).acquire()
    report("held")
    lw.lock("mutex").acquire()
    listen()


@pytest.mark.slow
def test_those_who_died_while_the_clock_was_ahead_do_not_block_for_that_long(own_server, connect, spawn, namespace):
    server = own_server(skew=0)
    lw = connect(server.url)
    server.set_skew(86400)
    child = spawn(hold_all_and_wait, server.url, namespace)
    child.expect("held")
    queued(lw, "mutex", 1)
    child.kill()
    server.set_skew(0)
    assert LOCKS[1](lw).acquire().held  # the other permit
    for lock in LOCKS:
        assert lock(lw).acquire().held
