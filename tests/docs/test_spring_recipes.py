"""bridge.py, against the commands that the Java recipes send."""

import json
import runpy
import time
from types import SimpleNamespace

import pytest

from tests.support import docs
from tests.support.waiting import eventually

JDK_KEY = b"\xac\xed\x00\x05t\x00\x07lockKey"


@pytest.fixture
def shared(own_server):
    return own_server()


@pytest.fixture
def java(shared):
    return shared.admin(db=3)


@pytest.fixture
def bridge(shared, tmp_path, monkeypatch, cleanup):
    monkeypatch.setenv("LATCHWORK_URL", shared.url.removesuffix("/0") + "/3")
    bridge = SimpleNamespace(**runpy.run_path(str(docs.unpack("docs/spring.md", tmp_path, "bridge.py") / "bridge.py")))
    cleanup.callback(bridge.lw.close)
    return bridge


def in_ms(seconds):
    return int((time.time() + seconds) * 1000)


def test_timestamp_lock_excludes_both_ways_and_takes_over_a_stale_key(bridge, java):
    java.setnx("stockLock", in_ms(600))
    assert bridge.stock.try_acquire() is None
    java.set("stockLock", in_ms(-1))
    before = in_ms(0)
    with bridge.stock:
        assert not java.setnx("stockLock", in_ms(1))
        assert int(java.get("stockLock")) > before


def test_owner_lock_excludes_both_ways_under_the_jdk_serialiser(bridge, java):
    with bridge.something:
        assert not java.setnx(JDK_KEY, "theirs")
        assert java.get(JDK_KEY).startswith(b"\xac\xed\x00\x05t")
    assert java.setnx(JDK_KEY, "theirs")
    assert bridge.something.try_acquire() is None


def test_due_members_of_the_sorted_set_are_handled_and_the_others_stay(bridge, java, capsys):
    due, later = (json.dumps({"id": 1, "createTime": 0, "money": "12.34", "orderNo": no}) for no in ("due", "later"))
    java.zadd("delayedOrders", {due: in_ms(-1), later: in_ms(600)})
    with bridge.lw.running():
        eventually(lambda: bridge.lw.queue("unpaid").stats().done)
    assert capsys.readouterr().out == "closing due\n"  # only now: reading it loses what is printed meanwhile
    assert java.zrange("delayedOrders", 0, -1) == [later.encode()]
