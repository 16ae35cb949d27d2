"""Every entry in a customer's account is announced by a webhook, in order."""

import time
from dataclasses import asdict, dataclass

import httpx
from django.conf import settings
from django.db import transaction

from billing.models import Customer, Entry
from latchwork import Backoff, Lock, Message, Rate
from latchwork.django import lock_until_commit, lw, outbox

TTL = 3


@dataclass
class Event:
    customer: int
    number: int
    reason: str


@dataclass
class Export:
    customer: int
    pages: int


hooks = lw.queue("hooks", Event)
fees = lw.queue("fees", int)
exports = lw.queue("exports", Export)
pace = lw.limiter("outgoing", Rate(200), burst=20)
http = httpx.Client(trust_env=False)


def account(customer: int) -> Lock:
    return lw.lock(f"account:{customer}", ttl=TTL)


@transaction.atomic
def book(customer: int, amount: int, reason: str) -> None:
    """It reads and then writes, so only the lock keeps the balance right. A reason is booked once."""
    lock_until_commit(account(customer))
    row = Customer.objects.get(pk=customer)
    if Entry.objects.get_or_create(customer=row, reason=reason, amount=amount)[1]:
        row.balance += amount
        row.entries += 1
        row.save()
        outbox.send(hooks, Event(customer, row.entries, reason), key=customer)


@hooks.handler(ordered=True, retries=2, backoff=Backoff(first=0.05), lease=TTL)
def deliver(message: Message[Event]) -> None:
    with pace:
        http.post(settings.WEBHOOK_URL, json=asdict(message.body)).raise_for_status()


@fees.handler(lease=TTL)
def charge(message: Message[int]) -> None:
    book(message.body, -1, f"fee {message.id}")


@exports.handler(process=True, concurrency=2, per_key=1, timeout=100, retain=3600, lease=TTL)
@lw.locked("export:{message.body.customer}", ttl=TTL)
def export(message: Message[Export]) -> dict[str, int]:
    for page in range(message.body.pages):
        with pace:
            time.sleep(0.05)
        message.report({"page": page + 1})
    book(message.body.customer, -5, f"export {message.id}")
    return {"pages": message.body.pages}
