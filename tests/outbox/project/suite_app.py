"""For Django's own runner; see test_django.py."""

import io
import threading
from contextlib import suppress

from asgiref.sync import async_to_sync
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import transaction
from django.test import Client, SimpleTestCase, TestCase, TransactionTestCase, override_settings

import latchwork
from latchwork.django import lock_until_commit, lw, outbox
from latchwork.django.models import OutboxRow
from latchwork.testing import sandbox
from tests.outbox.project.app.background import awaited, plain
from tests.outbox.project.app.models import Order
from tests.support.waiting import eventually


def is_held(name):
    return bool(lw.lock(name).status().holders)


class InsideATestsTransaction(TestCase):
    def setUp(self):
        self.box = self.enterContext(sandbox(lw))

    def test_plain_and_async_handlers_see_the_tests_rows(self):
        for queue in plain, awaited:
            order = Order.objects.create()
            outbox.send(queue, order.pk, delay=1800)
            assert (self.box.advance(1790), self.box.advance(10)) == (0, 1)
            order.refresh_from_db()
            assert order.status == "closed"

    async def test_an_async_test_sees_them_too(self):
        order = await Order.objects.acreate()
        await outbox.aio.send(awaited, order.pk)
        await outbox.aio.send(awaited, 0, id="cancelled")
        await outbox.aio.cancel(awaited, "cancelled")
        assert await self.box.aio.advance() == 1
        assert (await Order.objects.aget()).status == "closed"

    def test_a_savepoint_that_is_rolled_back_sends_nothing(self):
        with suppress(KeyError), transaction.atomic():
            outbox.send(plain, 1)
            raise KeyError
        assert self.box.advance() == 0

    def test_schedules(self):
        outbox.schedule(plain, 1, id="a", every=100)
        async_to_sync(outbox.aio.schedule)(plain, 1, id="b", every=100)
        assert self.box.advance(250) == 4
        outbox.unschedule(plain, "a")
        async_to_sync(outbox.aio.unschedule)(plain, "b")
        assert self.box.advance(250) == 0

    def test_an_unknown_database_is_refused(self):
        with self.assertRaisesMessage(ValueError, "'nowhere' has no outbox"):
            outbox.send(plain, 1, using="nowhere")

    def test_a_lock_is_let_go_at_the_end_of_the_applications_own_transaction(self):
        with transaction.atomic():
            with transaction.atomic():
                lock_until_commit(lw.lock("a"))
            assert is_held("a")
        assert not is_held("a")

    def test_a_lock_behaves_as_it_does_outside_a_test(self):
        with self.assertRaisesMessage(transaction.TransactionManagementError, "inside transaction.atomic"):
            lock_until_commit(lw.lock("a"))
        with transaction.atomic(savepoint=False):
            lock_until_commit(lw.lock("a"))
        assert not is_held("a")
        with self.assertRaisesMessage(latchwork.LeaseLost, "max_hold"), transaction.atomic():
            lease = lock_until_commit(lw.lock("a", max_hold=1))
            Order.objects.create()
            eventually(lambda: not lease.held)
        assert not Order.objects.exists()

    def test_the_tests_own_transaction_brings_no_warning(self):
        with self.assertNoLogs("latchwork.locks"), lw.lock("quiet"):
            pass

    def test_the_dashboard_is_for_staff_and_changes_need_a_permission(self):
        browser, root = Client(enforce_csrf_checks=True), "/staff/latchwork/"

        def pause(**headers):
            url = f"{root}api/queues/pause"
            return browser.post(url, {"name": "plain"}, content_type="application/json", headers=headers).status_code

        plain.send(1)
        assert browser.get(root).url.startswith("/accounts/login/")
        assert browser.get(f"{root}api/queues").status_code == 403
        browser.force_login(user := User.objects.create(username="ann"))
        assert browser.get(root).status_code == 403
        User.objects.update(is_staff=True)
        assert b"<html" in browser.get(root).content
        assert "javascript" in browser.get(f"{root}static/app.js")["Content-Type"]
        assert browser.get(f"{root}api/queues", {"match": "pla"}).json()["total"] == 1
        assert pause() == 403
        user.user_permissions.add(Permission.objects.get(codename="operate"))
        assert pause(origin="https://elsewhere.example") == 403
        assert (pause(), plain.stats().paused) == (200, True)


class WithoutADatabase(SimpleTestCase):
    def test_the_sandbox_works(self):
        with sandbox(lw) as box:
            assert box.advance(1) == 0

    def test_a_bad_url_is_reported(self):
        with override_settings(LATCHWORK={"URL": "http://x"}), self.assertRaisesMessage(Exception, "latchwork.E001"):
            call_command("check")


class WithRealCommits(TransactionTestCase):
    databases = "__all__"

    def test_the_migration_matches_the_model(self):
        call_command("makemigrations", "latchwork", check=True, dry_run=True, stdout=io.StringIO())

    def test_doctor_leaves_the_projects_client_open(self):
        with sandbox(lw), lw.lock("a") as lease:
            call_command("latchwork", "doctor", stdout=io.StringIO())
            assert lease.held

    def test_each_database_has_its_own_outbox(self):
        with sandbox(lw) as box:
            with suppress(KeyError), transaction.atomic():
                with transaction.atomic(using="other"):
                    outbox.send(plain, 1, id="other", using="other")
                    outbox.send(plain, 1, id="default")
                raise KeyError
            assert box.advance() == 1
            assert (plain.get("default"), plain.get("other").state) == (None, "done")
        assert not OutboxRow.objects.using("other").exists()

    def test_a_lock_is_held_until_the_commit_or_the_rollback(self):
        for error in None, KeyError:
            with suppress(KeyError), transaction.atomic():
                with suppress(ValueError), transaction.atomic():
                    lease = lock_until_commit(lw.lock("a"))
                    raise ValueError
                assert lock_until_commit(lw.lock("a")) is lease
                assert lease.held
                if error:
                    raise error
            assert not is_held("a")

    def test_a_transaction_whose_lock_was_lost_is_rolled_back(self):
        with suppress(latchwork.LeaseLost), transaction.atomic():
            lease = lock_until_commit(lw.lock("a", max_hold=1))
            Order.objects.create()
            eventually(lambda: not lease.held)
        assert not Order.objects.exists()

    def test_a_transaction_does_not_wait_for_names_that_it_holds(self):
        one = lw.lock("b")
        with self.assertNoLogs("latchwork.locks"), transaction.atomic():
            both = lock_until_commit(lw.lock_all(["a", "b"]))
            assert lock_until_commit(one).token == both.tokens["b"]
            assert lock_until_commit(lw.lock("a", shared=True)).token == both.tokens["a"]
            assert lock_until_commit(lw.lock_all(["b", "c"])).tokens["b"] == both.tokens["b"]
            with transaction.atomic(using="other"):
                lock_until_commit(lw.lock("c"), using="other")
            assert all(map(is_held, "abc"))
        assert not any(map(is_held, "abc"))
        with one, self.assertRaisesMessage(latchwork.Deadlock, '"b"'):  # the lock itself is as it was
            one.acquire()

    def test_a_weaker_lease_does_not_pass_for_an_exclusive_one(self):
        for weaker, error in (lw.lock("a", shared=True), latchwork.Deadlock), (lw.semaphore("a", 2), ValueError):
            with self.assertRaisesMessage(error, '"a"'), transaction.atomic():
                lock_until_commit(weaker)
                lock_until_commit(lw.lock("a"))
            assert not is_held("a")

    def test_a_lease_that_is_released_by_hand_fails_the_commit_and_says_why(self):
        try:
            with transaction.atomic(), lock_until_commit(lw.lock("a")):
                Order.objects.create()
        except latchwork.LeaseLost as error:
            notes = error.__notes__
        assert "lets go by itself" in notes[0]
        assert not Order.objects.exists()

    def test_outside_a_transaction_it_raises(self):
        with self.assertRaisesMessage(transaction.TransactionManagementError, "inside transaction.atomic"):
            lock_until_commit(lw.lock("a"))

    def test_no_deposit_is_lost(self):
        account = Order.objects.create(status="0")

        def deposit():
            for _ in range(15):
                with transaction.atomic():
                    lock_until_commit(lw.lock("account"))
                    Order.objects.update(status=str(int(Order.objects.get().status) + 1))
            transaction.get_connection().close()

        threads = [threading.Thread(target=deposit) for _ in range(4)]
        for step in threading.Thread.start, threading.Thread.join:
            for thread in threads:
                step(thread)
        account.refresh_from_db()
        assert account.status == "60"

    def test_a_lock_that_goes_before_the_commit_is_warned_of_once(self):
        with self.assertNoLogs("latchwork.locks"):
            with lw.lock("account:0"), transaction.atomic():
                pass
            with transaction.atomic():
                lock_until_commit(lw.lock("account:0", reentrant=True))
                with lw.lock("account:0", reentrant=True):
                    pass
        with self.assertLogs("latchwork.locks") as logs:
            for n in range(3):
                transaction.atomic(lw.locked("account:{n}")(lambda n: None))(n)
        assert ["lock_until_commit" in line for line in logs.output] == [True]
