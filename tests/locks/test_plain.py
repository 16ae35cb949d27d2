"""Plain locks, against the programs that they share keys with."""

import threading
import time

import pytest

from latchwork import Deadlock, LeaseLost, LockTimeout
from latchwork.interop import jdk_string
from tests.support.waiting import eventually


@pytest.fixture
def key(namespace):
    return f"plain-{namespace}"


@pytest.fixture
def redis(server, key):
    return server.primary_of(key).redis


def millis():
    return int(time.time() * 1000)


def timestamp_recipe(redis, key, lifetime=1001):
    if redis.setnx(key, millis() + lifetime):
        return True
    seen = redis.get(key)
    return seen is not None and int(seen) < millis() and redis.getset(key, millis() + lifetime) == seen


def owner_recipe(redis, key, value):
    return redis.setnx(key, value) and redis.pexpire(key, 30_000)


def owner_recipe_unlock(redis, key, value):
    return redis.get(key) == value and redis.delete(key)


def rivals(redis, key):
    theirs = redis.lock(key, timeout=30)
    return {
        "redis-py": (lambda: theirs.acquire(blocking=False), theirs.release),
        "owner": (lambda: owner_recipe(redis, key, b"v"), lambda: owner_recipe_unlock(redis, key, b"v")),
        "timestamp": (lambda: timestamp_recipe(redis, key, 30_000), lambda: redis.delete(key)),
    }


@pytest.mark.parametrize(
    ("rival", "options"), [("redis-py", {}), ("owner", {"value": "v"}), ("timestamp", {"format": " Timestamp"})]
)
def test_never_two_holders_in_a_fight(lw, redis, key, background, stored, rival, options):
    take, give = rivals(redis, key)[rival]
    inside = threading.Lock()

    def work():
        assert inside.acquire(blocking=False)
        time.sleep(0.002)
        inside.release()

    def theirs():
        for _ in range(15):
            eventually(take, interval=0.002)
            work()
            give()

    def ours():
        for _ in range(15):
            with lw.plain_lock(key, **options):
                work()

    for job in [background(side) for side in (theirs, ours, theirs, ours)]:
        job.result(60)
    assert (redis.exists(key), stored()) == (0, [])


@pytest.mark.parametrize("format", ["owner", "timestamp"])
def test_key_is_renewed_and_its_loss_spares_the_next_holder(client, redis, key, format):
    lease = client.plain_lock(key, format=format, ttl=1.2).acquire()
    assert not hasattr(lease, "token")
    assert not lease.wait_lost(1.4)
    assert not (timestamp_recipe(redis, key) if format == "timestamp" else redis.lock(key).acquire(blocking=False))
    redis.set(key, theirs := b"%d" % (millis() + 60_000))
    assert lease.wait_lost(20)
    with pytest.raises(LeaseLost):
        lease.release()
    assert redis.get(key) == theirs


def test_stale_timestamp_is_taken_over_in_both_directions(lw, redis, key):
    assert timestamp_recipe(redis, key, 300)
    theirs = int(redis.get(key))
    lease = lw.plain_lock(key, format="timestamp", max_hold=0.6, wait=20).acquire()
    assert millis() >= theirs
    eventually(lambda: timestamp_recipe(redis, key))
    assert not lease.held


def test_takeover_survives_the_getset_of_a_rival_that_lost(connect, proxy, redis, key, background):
    lock = connect(proxy.url).plain_lock(key, format="timestamp")
    redis.set(key, 1)
    taken = proxy.hold_replies(key.encode())
    acquiring = background(lock.try_acquire)
    assert taken.wait(20)
    assert redis.getset(key, millis() + 20_000) != b"1"
    proxy.release()
    acquiring.result(20).release()
    assert not redis.exists(key)


def test_timeout_says_when_the_key_has_no_expiry(lw, redis, key):
    redis.setnx(key, "crashed before EXPIRE")
    with pytest.raises(LockTimeout, match="has no expiry"):
        lw.plain_lock(key, wait=0.05).acquire()
    redis.expire(key, 60)
    with pytest.raises(LockTimeout, match=r"locked for up to \d+\.\d s more"):
        lw.plain_lock(key, wait=0).acquire()


def test_known_value_frees_the_key_from_anywhere(lw, connect, redis, key):
    lease = connect().plain_lock(key, value="v").acquire()
    assert redis.get(key) == b"v"
    assert lw.plain_lock(key, value="v").try_acquire() is None
    assert not lw.plain_lock(key, value="other").release()
    assert lw.plain_lock(key, value="v").release()
    successor = lw.plain_lock(key, value="v").acquire()
    with pytest.raises(LeaseLost):
        lease.release()
    assert redis.get(key) == b"v"
    assert lw.plain_lock(key, value="v").release()
    assert not successor.held


def test_release_by_value_whose_reply_is_lost_still_says_that_it_worked(connect_lw, proxy, redis, key):
    assert owner_recipe(redis, key, "v")
    dropped = proxy.drop_reply(key.encode())
    assert connect_lw(proxy.url).plain_lock(key, value="v").release()
    assert dropped.wait(20)


def test_waiting_for_ones_own_plain_block_is_a_deadlock(lw, key):
    with lw.plain_lock(key), pytest.raises(Deadlock):
        lw.plain_lock(key.encode()).acquire()


@pytest.mark.parametrize("suffix", ["}", "{", "{}", "{}{a}", "}{a}", "{a}b", "\0 中文"])
def test_any_key_can_be_locked(client, key, suffix):
    lock = client.plain_lock(key + suffix, value="v")
    with lock:
        assert lock.try_acquire() is None


@pytest.mark.parametrize("format", ["owner", "timestamp"])
def test_jdk_key_gets_a_value_that_java_can_read(client, server, key, format):
    raw = jdk_string(key)
    with client.plain_lock(raw, format=format) as lease:
        (value,) = filter(None, (peek(primary.redis, raw) for primary in server.primaries()))
        assert value == jdk_string(value[7:].decode())
        assert format == "owner" or millis() < int(value[7:]) <= millis() + 30_000
        assert client.plain_lock(raw, format=format).try_acquire() is None
        assert lease.held


def peek(redis, key):
    return key in set(redis.scan_iter(b"\xac\xed*", count=10_000)) and redis.get(key)


@pytest.mark.parametrize(
    ("text", "body"),
    [
        ("lockKey", b"t\x00\x07lockKey"),
        ("", b"t\x00\x00"),
        ("锁\0", b"t\x00\x05\xe9\x94\x81\xc0\x80"),
        ("\U0001f512", b"t\x00\x06\xed\xa0\xbd\xed\xb4\x92"),
        pytest.param("a" * 65535, b"t\xff\xff" + b"a" * 65535, id="longest short"),
        pytest.param("a" * 65536, b"|\0\0\0\0\0\x01\0\0" + b"a" * 65536, id="long"),
    ],
)
def test_jdk_string_follows_javas_stream_format(text, body):
    assert jdk_string(text) == b"\xac\xed\x00\x05" + body


def test_jdk_string_refuses_bytes():
    with pytest.raises(TypeError, match="must be a str"):
        jdk_string(b"a")


def test_long_wait_for_a_plain_lock_is_logged_once(lw, namespace, caplog, monkeypatch):
    monkeypatch.setattr("latchwork._locks.waiting._LONG_WAIT", 0)
    with lw.plain_lock(namespace), pytest.raises(LockTimeout):
        lw.plain_lock(namespace, wait=0.5).acquire()
    (line,) = [message for message in caplog.messages if "so far" in message]
    assert f'"{namespace}", which is locked' in line
