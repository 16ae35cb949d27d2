"""The service's own tests, in the sandbox; see test_django.py."""

from unittest import mock

import httpx
from django.test import TestCase

from billing import background
from billing.background import fees, hooks
from billing.models import Customer
from latchwork.django import lw
from latchwork.testing import sandbox

DAY = 86400


class Billing(TestCase):
    def setUp(self) -> None:
        self.box = self.enterContext(sandbox(lw))
        self.delivered: list[str] = []
        self.status = 200
        self.enterContext(mock.patch.object(background, "http", httpx.Client(transport=httpx.MockTransport(self.hook))))
        self.ada, self.bob = (self.client.post("/customers", {"every": DAY}).json()["id"] for _ in range(2))
        assert self.box.advance() == 2
        self.delivered.clear()

    def hook(self, request: httpx.Request) -> httpx.Response:
        if self.status == 200:
            self.delivered.append(request.content.decode())
        return httpx.Response(self.status)

    def balances(self) -> list[int]:
        return list(Customer.objects.order_by("pk").values_list("balance", flat=True))

    def test_fees_are_charged_until_the_customer_leaves(self) -> None:
        self.box.advance(2.5 * DAY)
        self.client.post(f"/customers/{self.ada}/leave")
        self.box.advance(2 * DAY)
        assert (self.balances(), len(self.delivered)) == ([98, 96], 7)
        assert [one.body for one in fees.schedules()] == [self.bob]

    def test_a_refused_transfer_is_not_announced(self) -> None:
        for amount, status in (101, 409), (30, 200):
            assert self.client.post(f"/customers/{self.ada}/pay/{self.bob}", {"amount": amount}).status_code == status
        assert (self.box.advance(), self.balances()) == (2, [70, 130])
        assert not list(lw.locks())

    def test_a_halted_key_goes_on_when_its_message_is_requeued(self) -> None:
        self.status = 500
        self.client.post(f"/customers/{self.ada}/leave")
        background.book(self.ada, 1, "refund")
        for _ in range(3):
            with self.assertRaisesMessage(httpx.HTTPStatusError, "500"):
                self.box.advance(60)
        self.status = 200
        assert (self.box.advance(60), hooks.stats().halted) == (0, 1)
        hooks.requeue_all()
        assert self.box.advance() == 2
        assert ["goodbye" in one for one in self.delivered] == [True, False]

    def test_an_export_is_charged_for_unless_it_is_cancelled(self) -> None:
        kept, cancelled = (self.client.post(f"/customers/{self.ada}/exports", {"pages": 2}).json()["id"] for _ in "12")
        self.client.delete(f"/exports/{cancelled}")
        assert (self.box.advance(), self.balances()) == (2, [95, 100])
        done = {"state": "done", "progress": {"page": 2}, "result": {"pages": 2}}
        assert self.client.get(f"/exports/{kept}").json() == done
        assert self.client.get(f"/exports/{cancelled}").json()["state"] == "cancelled"
