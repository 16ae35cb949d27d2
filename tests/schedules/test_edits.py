"""What an edit, a pause or a removal does to ticks that are due, waiting, running or retrying."""

from datetime import timedelta

import pytest

from latchwork import Retry
from latchwork._core.runtime import drive
from latchwork._messages.claims import Ending


@pytest.fixture(params=["due", "waiting", "handed back"])
def save(request, rig):
    """Saves the schedule "a", whose tick at 100 s has not had its first attempt. It is now 110 s."""

    def save(body="old", **options):
        rig.queue.schedule(body, id="a", **{"every": 100, "start": rig.at(100), **options})

    save()
    rig.box.advance(110)
    if request.param == "waiting":
        rig.issue()
        assert rig.queue.stats().pending == 1
    elif request.param == "handed back":
        hand_back(rig, rig.queue.receive()[0])
    return save


def hand_back(rig, delivery):
    """As a worker does that is told to stop before it has started the run."""
    assert drive(delivery._settle(*rig.lw._hub.blocking(), Ending("hand back")))


def runs(rig, seconds):
    rig.serve()
    rig.box.advance(seconds)
    return list(zip(rig.ticks(), (message.body for message in rig.seen), strict=True))


def test_saving_unchanged_changes_nothing(rig, save):
    before = rig.queue.get_schedule("a"), list(rig.queue.messages())
    save()
    assert (rig.queue.get_schedule("a"), list(rig.queue.messages())) == before
    assert runs(rig, 100) == [(100, "old"), (200, "old")]


def test_a_new_body_loses_no_tick(rig, save):
    save("new", tag="t", key="k", missed="all")
    assert all(message.body == "new" for message in rig.queue.messages())
    assert runs(rig, 100) == [(100, "new"), (200, "new")]
    assert (rig.seen[0].tag, rig.seen[0].key) == ("t", "k")


def test_new_times_withdraw_the_tick_and_make_up_for_none(rig, save):
    save("new", every=40, start=rig.at(20))
    assert rig.queue.stats().pending == 0
    assert runs(rig, 80) == [(140, "new"), (180, "new")]


@pytest.mark.parametrize(("end", "expected"), [(100, [(100, "old")]), (250, [(100, "old"), (200, "old")])])
def test_a_new_end_keeps_the_ticks_before_it(rig, save, end, expected):
    save(end=rig.at(end))
    assert runs(rig, 1000) == expected


def test_a_removal_withdraws_the_tick(rig, save):
    assert rig.queue.unschedule("a")
    assert (rig.queue.stats().pending, rig.queue.stats().schedules) == (0, 0)
    assert runs(rig, 1000) == []
    assert not rig.queue.unschedule("a")


def test_a_pause_withdraws_the_tick_survives_an_edit_and_is_not_made_up_for(rig, save):
    rig.queue.get_schedule("a").pause()
    save("new", missed="all")
    assert runs(rig, 200) == []
    paused = rig.queue.get_schedule("a")
    assert (paused.paused, paused.next_run) == (True, None)
    paused.resume()
    rig.box.advance(100)
    assert rig.ticks() == [400]


@pytest.mark.parametrize(("change", "expected"), [("edit", [(100, "new")]), ("pause", []), ("remove", [])])
def test_a_tick_that_is_handed_back_after_a_change_follows_it(rig, change, expected):
    rig.queue.schedule("old", id="a", every=100, start=rig.at(100))
    rig.box.advance(110)
    (delivery,) = rig.queue.receive()
    changes = {
        "edit": lambda: rig.queue.schedule("new", id="a", every=100, start=rig.at(100)),
        "pause": rig.queue.get_schedule("a").pause,
        "remove": lambda: rig.queue.unschedule("a"),
    }
    changes[change]()
    hand_back(rig, delivery)
    assert runs(rig, 10) == expected


def test_an_edit_reaches_more_waiting_ticks_than_one_script_can(rig):
    options = {"id": "a", "every": 10, "start": rig.at(10), "overlap": "allow", "missed": "all"}
    rig.queue.schedule("old", **options)
    rig.box.advance(205)
    rig.issue()
    assert rig.queue.stats().pending == 20
    rig.queue.schedule("x" * 100_000, **options)
    assert [(tick, len(body)) for tick, body in runs(rig, 0)] == [(10 * n, 100_000) for n in range(1, 21)]


@pytest.mark.parametrize("counts", [True, False])
def test_a_run_that_has_started_keeps_its_retries(rig, counts):
    def remove_own(message):
        if rig.queue.unschedule(message.schedule_id):
            raise Retry(500, counts=counts)

    rig.serve(remove_own)
    rig.queue.schedule(None, id="a", every=100, start=rig.at(100))
    rig.box.advance(1000)
    assert rig.ticks() == [100, 100]


def test_a_handler_may_edit_its_own_schedule(rig):
    rig.serve(lambda message: rig.queue.schedule(message.body + 1, id="a", every=100, start=rig.at(100)))
    rig.queue.schedule(0, id="a", every=100, start=rig.at(100))
    rig.box.advance(310)
    assert (rig.ticks(), [message.body for message in rig.seen]) == ([100, 200, 300], [0, 1, 2])


def test_a_handler_that_starts_its_schedule_anew_at_its_own_tick_does_not_double_it(rig):
    rig.serve(lambda message: rig.queue.schedule(None, id="a", every=100 * len(rig.seen), start=message.due))
    rig.queue.schedule(None, id="a", every=50, start=rig.at(100))
    rig.box.advance(410)
    assert rig.ticks() == [100, 200, 400]


def test_another_spelling_keeps_a_tick_that_is_due(rig):
    rig.queue.schedule(None, id="a", cron="@hourly")
    rig.box.advance(rig.queue.get_schedule("a").next_run + timedelta(seconds=1) - rig.box.now)
    rig.queue.schedule(None, id="a", cron="0 0  * * * ?", tz="utc")
    assert len(runs(rig, 0)) == 1


def test_a_new_jitter_neither_doubles_nor_drops_a_tick(rig):
    rig.serve()
    for jitter in [0, 90, 10, 99, 0, 50] * 3 + [0]:
        rig.queue.schedule(None, id="a", every=100, start=rig.at(100), jitter=jitter, missed="all")
        rig.box.advance(55)
    assert [tick // 100 for tick in rig.ticks()] == list(range(1, 11))


def test_a_schedule_that_had_ended_goes_on_from_now(rig):
    rig.serve()
    rig.queue.schedule(None, id="a", every=100, start=rig.at(100), end=rig.at(100), missed="all")
    rig.box.advance(550)
    rig.queue.schedule(None, id="a", every=100, start=rig.at(100), missed="all")
    rig.box.advance(100)
    assert rig.ticks() == [100, 600]


def test_trigger_adds_a_run_even_while_paused_and_a_future_one_holds_no_tick_up(rig):
    rig.serve()
    rig.queue.schedule(None, id="a", every=100, start=rig.at(100))
    schedule = rig.queue.get_schedule("a")
    schedule.pause()
    schedule.trigger(rig.began - timedelta(seconds=50))
    rig.box.advance()
    schedule.resume()
    schedule.trigger(rig.at(150))
    rig.box.advance(210)
    assert rig.ticks() == [-50, 100, 150, 200]
    for _ in range(100):
        schedule.trigger()
    with pytest.raises(ValueError, match="too many runs waiting"):
        schedule.trigger()
    rig.queue.unschedule("a")
    assert rig.queue.stats().pending == 0
    with pytest.raises(ValueError, match="no longer has the schedule"):
        schedule.pause()


@pytest.mark.parametrize("is_issued", [False, True])
def test_a_later_end_keeps_the_last_tick_of_the_earlier_one(rig, is_issued):
    rig.queue.schedule("old", id="a", every=100, start=rig.at(100), end=rig.at(100))
    rig.box.advance(110)
    if is_issued:
        rig.issue()
    rig.queue.schedule("new", id="a", every=100, start=rig.at(100), end=rig.at(200))
    assert runs(rig, 1000) == [(100, "new"), (200, "new")]


def test_less_jitter_keeps_a_last_tick_that_waits(rig):
    terms = {"id": "a", "every": 100, "start": rig.at(100), "end": rig.at(100)}
    rig.queue.schedule("old", jitter=50, **terms)
    rig.box.advance(160)
    rig.issue()
    for body in "newer", "new":
        rig.queue.schedule(body, **terms)
    assert [body for _, body in runs(rig, 1000)] == ["new"]


def test_a_tick_that_has_put_itself_off_keeps_its_body_wherever_it_is_moved(rig):
    def put_off(message):
        if len(rig.seen) == 1:
            raise Retry(500)

    rig.serve(put_off)
    rig.queue.schedule("old", id="a", every=1000, start=rig.at(100))
    rig.box.advance(110)
    assert rig.queue.reschedule(rig.seen[0].id, at=rig.at(150))
    rig.queue.schedule("new", id="a", every=1000, start=rig.at(100))
    rig.box.advance(100)
    assert [message.body for message in rig.seen] == ["old", "old"]


def save_with_much_jitter(rig, **options):
    """Saves a schedule whose tick at 100 s is delayed by over 200 s. Returns its terms, and that delay."""
    terms = {"id": "a", "every": 1000, "start": rig.at(100), **options}
    rig.queue.schedule(None, jitter=900, **terms)
    delay = (rig.queue.get_schedule("a").next_run - rig.at(100)).total_seconds()
    assert delay > 200
    return terms, delay


@pytest.mark.parametrize("options", [{}, {"missed": "skip"}, {"expires": 10}], ids=str)
@pytest.mark.parametrize("jitters", [[0], [50, 0], [0, 50]], ids=str)
def test_a_tick_that_less_jitter_would_put_in_the_past_is_due_at_once(rig, options, jitters):
    rig.serve()
    terms, _ = save_with_much_jitter(rig, **options)
    rig.box.advance(200)
    before = rig.box.now  # real time passes too
    for jitter in *jitters, 0:
        rig.queue.schedule(None, jitter=jitter, **terms)
    after = rig.box.now
    rig.box.advance(1000)
    assert rig.ticks()[1:] == [1100]
    assert before <= rig.seen[0].due <= after


@pytest.mark.parametrize(("missed", "runs"), [("latest", 1), ("skip", 0)])
def test_less_jitter_leaves_an_overdue_tick_as_it_was(rig, missed, runs):
    terms, delay = save_with_much_jitter(rig, missed=missed)
    rig.box.advance(100 + delay + 30)
    rig.queue.schedule(None, **terms)
    rig.serve()
    rig.box.advance()
    assert rig.ticks() == [int(100 + delay)] * runs


def test_less_jitter_keeps_each_of_several_ticks_that_it_overtakes(rig):
    rig.serve()
    terms, _ = save_with_much_jitter(rig, every=40, missed="all")
    rig.box.advance(200)
    before = rig.box.now
    rig.queue.schedule(None, **terms)
    after = rig.box.now
    rig.box.advance(30)
    assert rig.ticks()[3:] == [220]
    assert all(before <= message.due <= after for message in rig.seen[:3])
    assert len({message.id for message in rig.seen}) == 4
