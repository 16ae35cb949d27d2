"""The scripts, on a clock that the test moves, against a plain model of a fair lock."""

import itertools
import uuid
import zlib
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from latchwork._core.script import REPEAT_LIFE
from latchwork._locks import store

SECOND = 1_000_000
WAITER_TTL = 2
NAME = b"a"


class Bucket:
    """Calls the real scripts, with `now` in the place of the server's time."""

    def __init__(self, server):
        self.keys = store.buckets(uuid.uuid4().hex.encode())[zlib.crc32(NAME) % store.BUCKETS]
        self.gate = self.keys[0] + b":gate:" + NAME
        self.redis = server.primary_of(self.keys[0].decode()).redis
        self.now = 1_800_000_000 * SECOND
        self.serials = itertools.count()

    def run(self, script, *args):
        source = script.source.replace(b"redis.call('TIME')", b"{ 0, table.remove(ARGV) }")
        assert source != script.source
        return self.redis.register_script(source)([*self.keys, self.gate][: 2 + script.has_gate], [*args, self.now])

    def new_id(self):
        return b"%016d%x" % (0, next(self.serials))

    def acquire(self, id, *, name=NAME, ttl=1, limit=1, shared=False, waits=True, ticket=0, at_gate=False):
        queueing = store.queueing(WAITER_TTL if waits else 0, ticket, at_gate=at_gate)
        return self.run(store.ACQUIRE, name, id, b"1 host", store.terms(ttl, limit, shared), queueing)

    def size(self):
        return self.redis.hlen(self.keys[0])

    def release(self, id, *, name=NAME, may_be_put_back=False):
        return self.run(store.RELEASE, name, id, int(may_be_put_back))

    def renew(self, id, ttl=1, kind=store.HOLDER):
        return self.run(store.RENEW, NAME, id, store.renewal(kind, ttl))

    def put_back(self, id, token, *, age=0, shared=False):
        terms, lease = store.terms(1, 1, shared), store.token_and_age(token, age)
        return self.run(store.PUT_BACK, NAME, id, b"1 host", terms, lease)

    def sweep(self):
        cursor = b"0"
        while cursor:
            cursor = self.run(store.SWEEP, cursor)


@dataclass(eq=False)
class Request:
    id: bytes
    ttl: int
    shared: bool
    state: str = "new"  # then "waiting", "holding", "out" or "abandoned"
    deadline: int = 0
    ticket: int = 0
    token: int = 0
    revoked: bool = False


class FairLock(RuleBasedStateMachine):
    picks = st.integers(0, 5)

    def __init__(self, server, limit):
        super().__init__()
        self.bucket, self.limit = Bucket(server), limit
        self.requests, self.last_token = [], 0

    def live(self, state):
        found = [one for one in self.requests if one.state == state and one.deadline > self.bucket.now]
        return sorted(found, key=lambda one: one.token if state == "holding" else one.ticket)

    def pick(self, number):
        return self.requests[-1 - number % len(self.requests)]

    def has_room(self, request):
        holders = self.live("holding")
        if request.shared:
            return all(holder.shared for holder in holders)
        return len(holders) < self.limit

    def ask(self, request, waits):
        now = self.bucket.now
        is_holder = request in self.live("holding")
        ahead = [one for one in self.live("waiting") if not request.ticket or one.ticket < request.ticket]
        reply = self.bucket.acquire(
            request.id,
            ttl=request.ttl,
            limit=self.limit,
            shared=request.shared,
            waits=waits,
            ticket=request.ticket,
        )
        if is_holder:
            assert reply == request.token
            request.deadline = now + request.ttl * SECOND
        elif not ahead and self.has_room(request):
            assert isinstance(reply, int)
            assert reply > self.last_token
            request.state, request.deadline, request.revoked = "holding", now + request.ttl * SECOND, False
            request.token = self.last_token = reply
        else:
            busy = store.refusal(NAME, self.limit, reply)
            assert busy.ahead >= len(ahead)  # the lapsed count until they reach the front
            if waits:
                assert busy.ticket == request.ticket or busy.ticket > max(one.ticket for one in self.requests)
                request.ticket = busy.ticket
            request.state, request.deadline = "waiting" if waits else "out", now + WAITER_TTL * SECOND

    @rule(ttl=st.integers(1, 4), shared=st.booleans(), waits=st.booleans() | st.just(True))
    def arrive(self, ttl, shared, waits):
        self.requests.append(Request(self.bucket.new_id(), ttl, shared and self.limit == 1))
        self.ask(self.requests[-1], waits)

    @precondition(lambda self: self.requests)
    @rule(number=picks, waits=st.booleans())
    def ask_again_or_time_out(self, number, waits):
        request = self.pick(number)
        if request.state != "abandoned":
            self.ask(request, waits)
        elif request.deadline > self.bucket.now:
            assert self.bucket.acquire(request.id, limit=self.limit) == [b"abandoned"]

    @precondition(lambda self: self.live("waiting"))
    @rule()
    def head_claims(self):
        self.ask(self.live("waiting")[0], waits=True)

    @precondition(lambda self: self.requests)
    @rule(number=picks)
    def renew_lease(self, number):
        request = self.pick(number)
        verdict = self.bucket.renew(request.id, request.ttl)
        if request not in self.live("holding"):
            assert verdict == store.GONE
        elif request.revoked:
            assert verdict == store.REVOKED
        else:
            assert verdict == store.LIVE
            request.deadline = self.bucket.now + request.ttl * SECOND

    @precondition(lambda self: self.requests)
    @rule(number=picks)
    def renew_place(self, number):
        request = self.pick(number)
        was_live = request in self.live("waiting")
        verdict = self.bucket.renew(request.id, WAITER_TTL, store.WAITER)
        if verdict == store.GONE:
            assert not was_live
        else:
            assert request.state == "waiting"
            request.deadline = self.bucket.now + WAITER_TTL * SECOND
            is_head = request is self.live("waiting")[0]
            assert verdict == store.LOOK if is_head and self.has_room(request) else is_head or verdict == store.LIVE

    @precondition(lambda self: self.requests)
    @rule(number=picks)
    def release(self, number):
        request = self.pick(number)
        is_holder, is_waiter = request in self.live("holding"), request in self.live("waiting")
        is_marked = request.state != "holding"
        assert (self.bucket.release(request.id) == store.LIVE) == (is_waiter or (is_holder and not request.revoked))
        # A holder that had lapsed may or may not have been cleared away first, and so is not asked about again.
        request.state = "out" if is_holder else "abandoned"
        request.deadline = self.bucket.now + REPEAT_LIFE * SECOND * is_marked

    @precondition(lambda self: self.last_token)
    @rule(number=picks)
    def revoke(self, number):
        request = self.pick(number)
        is_holder = request in self.live("holding")
        assert (self.bucket.run(store.REVOKE, NAME, request.token, b"") == [b"revoked"]) == is_holder
        request.revoked |= is_holder

    @rule(micros=st.sampled_from([1, SECOND // 2, SECOND - 1, SECOND, 2 * SECOND]))
    def time_passes(self, micros):
        self.bucket.now += micros

    @invariant()
    def server_agrees(self):
        ((_, holders, waiters, *_),) = self.bucket.run(store.STATUS, NAME)
        expected = [(one.token, one.deadline) for one in self.live("holding")]
        assert sorted((token, deadline) for _, _, token, _, _, deadline, _ in holders) == expected
        assert [waiter[2] for waiter in waiters] == [one.ticket for one in self.live("waiting")]

    def teardown(self):
        bucket = self.bucket
        bucket.now += (REPEAT_LIFE + 1) * SECOND
        bucket.sweep()
        assert bucket.run(store.NAMES, 0) == [b"0", [], 0]
        assert set(bucket.redis.hkeys(bucket.keys[0])) <= {b"format", b"stamp"}
        assert bucket.redis.zrange(bucket.keys[1], 0, -1) in ([], [b""])


@pytest.mark.parametrize("limit", [1, 2])
def test_scripts_behave_as_a_fair_lock(server, limit):
    run_state_machine_as_test(lambda: FairLock(server, limit), settings=settings(max_examples=60))


def test_tokens_grow_while_the_clock_stands_or_goes_back(server):
    bucket = Bucket(server)
    tokens = []
    for step in (0, 0, -SECOND):
        bucket.now += step
        tokens.append(bucket.acquire(id := bucket.new_id()))
        bucket.release(id)
    assert tokens == sorted(set(tokens))


def test_release_opens_the_gate_which_is_passed_on_to_the_head_and_does_not_stay(server):
    bucket = Bucket(server)
    holder, head, second = ids = [bucket.new_id() for _ in range(3)]
    for id in ids:
        bucket.acquire(id, at_gate=True)
    bucket.release(holder)
    assert 0 < bucket.redis.pttl(bucket.gate) <= 1000
    assert bucket.redis.lpop(bucket.gate) == b""
    assert bucket.acquire(second)[0] == b"busy"  # it had reached the gate first
    assert bucket.redis.llen(bucket.gate) == 1
    assert isinstance(bucket.acquire(head), int)
    assert not bucket.redis.exists(bucket.gate)


def test_lapsed_lease_is_not_renewed_though_nobody_else_wants_it(server):
    bucket = Bucket(server)
    bucket.acquire(id := bucket.new_id())
    bucket.now += SECOND
    assert bucket.renew(id) == store.GONE


def test_ordinary_use_sweeps_the_names_of_dead_holders(server):
    bucket = Bucket(server)
    for number in range(20):
        bucket.acquire(bucket.new_id(), name=b"dead:%d" % number)
    bucket.now += 2 * SECOND
    for _ in range(1000):
        bucket.acquire(id := bucket.new_id())
        bucket.release(id)
    assert bucket.size() == 2


def test_waiters_that_give_up_do_not_pile_up_behind_a_long_hold(server):
    bucket = Bucket(server)
    bucket.acquire(bucket.new_id(), ttl=10_000)
    for _ in range(500):
        bucket.now += SECOND
        bucket.acquire(id := bucket.new_id())
        bucket.release(id)
    assert bucket.size() < 4 * REPEAT_LIFE


def test_one_script_clears_a_bounded_number_of_the_dead(server):
    bucket = Bucket(server)
    for _ in range(500):
        bucket.acquire(bucket.new_id())
    bucket.now += 3 * SECOND
    busy = store.refusal(NAME, 1, bucket.acquire(bucket.new_id(), waits=False))
    assert not busy.is_final
    assert 300 <= bucket.size() < 500


DAY = 86400 * SECOND


def test_entries_made_while_the_clock_was_ahead_last_no_longer_than_usual(server):
    bucket = Bucket(server)
    bucket.now += DAY
    holder, waiter, abandoned = (bucket.new_id() for _ in range(3))
    token = bucket.acquire(holder, ttl=3)
    bucket.acquire(waiter)
    bucket.release(abandoned)
    bucket.now -= DAY
    for _ in range(3):
        assert bucket.acquire(bucket.new_id(), waits=False)[0] == b"busy"  # the holder may be alive
        bucket.now += SECOND
    id = bucket.new_id()
    assert bucket.acquire(id) > token
    bucket.release(id)
    bucket.sweep()
    assert bucket.size() == 2


def test_permit_taken_while_the_clock_was_ahead_returns_though_the_other_is_renewed(server):
    bucket = Bucket(server)
    bucket.now += DAY
    live, dead = bucket.new_id(), bucket.new_id()
    for id in (live, dead):
        bucket.acquire(id, ttl=2, limit=2)
    bucket.now -= DAY
    for _ in range(2):
        assert bucket.renew(live, 2) == store.LIVE
        assert bucket.acquire(bucket.new_id(), limit=2, waits=False)[0] == b"busy"
        bucket.now += SECOND
    assert isinstance(bucket.acquire(bucket.new_id(), limit=2), int)
    assert bucket.acquire(bucket.new_id(), limit=2)[0] == b"busy"


def test_pause_stored_while_the_clock_was_ahead_is_over_when_it_is_put_right(server):
    bucket = Bucket(server)
    bucket.now += DAY
    bucket.run(store.PAUSE, b"era", 2 * SECOND, 0)
    assert bucket.acquire(bucket.new_id()) == [b"paused", 2 * SECOND]
    bucket.now -= DAY
    assert isinstance(bucket.acquire(bucket.new_id()), int)


def test_holder_that_looks_lapsed_to_a_new_clock_is_spared_until_it_is_put_back(server):
    bucket = Bucket(server)
    holder, other, waiter = (bucket.new_id() for _ in range(3))
    token = bucket.acquire(holder, shared=True)
    bucket.acquire(other, shared=True)
    bucket.acquire(waiter)
    bucket.now += 40 * SECOND
    bucket.renew(waiter, WAITER_TTL, store.WAITER)
    bucket.release(other)
    assert bucket.put_back(holder, token, shared=True) == store.LIVE
    assert bucket.acquire(waiter)[0] == b"busy"


@pytest.mark.parametrize("skew", [-40, 0, 40])
@pytest.mark.parametrize("has_left", [False, True])
def test_lease_is_not_put_back_after_a_later_grant_whatever_the_new_clock_says(server, skew, has_left):
    old, new = Bucket(server), Bucket(server)
    token = old.acquire(forgotten := new.new_id())
    new.now += (1 + skew) * SECOND
    new.acquire(later := new.new_id())
    if has_left:
        new.release(later)
    assert new.put_back(forgotten, token, age=1) == store.OVERTAKEN


@pytest.mark.parametrize("earlier", [NAME, b"another"])
def test_shortcuts_for_a_free_mutex_store_what_the_long_way_does(server, earlier):
    def stored_by(is_short):
        bucket, states = Bucket(server), []
        bucket.release(bucket.new_id())
        bucket.acquire(first := bucket.new_id(), name=earlier)
        bucket.release(first, name=earlier)
        bucket.now += 1
        source = store.ACQUIRE.source if is_short else store.ACQUIRE.source.replace(b"if is_free_mutex", b"if false")
        assert is_short or source != store.ACQUIRE.source
        terms = b"1 host", store.terms(1, 1, False), store.queueing(0, 0)
        token = bucket.run(SimpleNamespace(source=source, has_gate=True), NAME, id := bucket.new_id(), *terms)
        states.append(bucket.redis.hgetall(bucket.keys[0]))
        verdict = bucket.run(store.RELEASE, NAME, id) if is_short else bucket.release(id)
        return token, verdict, *states, bucket.redis.hgetall(bucket.keys[0])

    assert stored_by(is_short=True) == stored_by(is_short=False)
