"""The programs of the demo's processes. Each reports in JSON Lines, takes its cues from its input, and ends with it."""

import itertools
import json
import logging
import os
import random
import sys
import threading
import time
from contextlib import nullcontext, suppress
from datetime import UTC, datetime

from latchwork import Backoff, Client, LeaseLost, Message, Outgoing, Recurring, Tick

ROUNDS = 50
TTL = 1.5
STALLING_ORDER = "7"

_cues = threading.Semaphore(0)


def _report(event: str, **facts: object) -> None:
    os.write(1, json.dumps({"event": event, "at": time.time(), **facts}).encode() + b"\n")


def _forever() -> None:
    threading.Event().wait()


def counter(lw: Client, descriptor: str) -> None:
    file = int(descriptor)
    _report("ready to count")
    for guard in (nullcontext(), lw.lock("counter")):
        _cues.acquire()
        for _ in range(ROUNDS):
            with guard:
                value = int.from_bytes(os.pread(file, 4, 0))
                time.sleep(0.002)
                os.pwrite(file, (value + 1).to_bytes(4), 0)
        _report("counted")


def holder(lw: Client, name: str) -> None:
    with suppress(LeaseLost), lw.lock(name, ttl=TTL) as lease:
        _report("holding", token=lease.token)
        lease.wait_lost()


def closer(lw: Client) -> None:
    @lw.queue("unpaid").handler(lease=TTL)
    def close(message: Message[object]) -> None:
        late = (datetime.now(UTC) - message.due).total_seconds()
        _report("closing", id=message.id, attempt=message.attempt, late=late)
        if message.id == STALLING_ORDER and message.attempt == 1:
            _report("stalled")
            _forever()
        _report("closed", id=message.id)

    with lw.running():
        _report("ready to close")
        _forever()


def ticker(lw: Client) -> None:
    @lw.cron("* * * * * ?", name="every-second", missed="all", overlap="allow")
    def tick(tick: Tick) -> None:
        _report("tick", due=tick.due.timestamp())

    with lw.running():
        _report("ready to tick")
        _forever()


def shop(lw: Client) -> None:
    """For the dashboard: a busy application, with a failing handler and job, a halted key and an unserved queue."""
    unpaid, emails, exports, webhooks, reports = map(lw.queue, ("unpaid", "emails", "exports", "webhooks", "reports"))

    @unpaid.handler
    def close(message: Message[object]) -> None:
        with lw.lock(f"order:{message.id}"):
            time.sleep(random.uniform(0.2, 2))

    @emails.handler(retries=1, backoff=Backoff(first=0.5))
    def email(message: Message[dict[str, str]]) -> None:
        if message.body["to"].endswith(".invalid"):
            raise ConnectionError(f"no mail server for {message.body['to']}")

    @webhooks.handler(ordered=True, retries=0)
    def deliver(message: Message[dict[str, int]]) -> None:
        time.sleep(random.uniform(0.1, 0.6))
        if message.body["order"] == 3002:
            raise ConnectionError("the endpoint answered 410 Gone")

    @reports.handler(retain=600)
    def report(message: Message[dict[str, int]]) -> dict[str, int]:
        for page in range(1, 21):
            message.report(f"page {page} of 20")
            message.lease.wait_lost(0.5)
        return {"customer": message.body["customer"], "rows": random.randrange(5000)}

    @lw.cron("0/5 * * * * ?", name="sync-prices")
    def sync_prices(tick: Tick) -> None:
        if tick.due.second % 15:
            raise TimeoutError("the supplier did not answer")

    lw.cron("0/10 * * * * ?", name="sweep")(lambda: time.sleep(0.3))
    lw.cron("30 2 * * *", name="nightly-report", tz="Asia/Shanghai")(lambda: None)
    unpaid.send_many(Outgoing({"order": n}, id=n, delay=random.expovariate(1 / 1800)) for n in range(1000, 3000))
    emails.send_many({"to": f"customer{n}@example.invalid"} for n in range(1000, 1004))
    reports.schedule_many(
        Recurring({"customer": n}, id=f"customer:{n}", every=240, jitter=240, start=datetime.now(UTC), tag="usage")
        for n in range(60)
    )
    reports.schedule({"customer": 0}, id="board", cron="0 9 * * MON", tz="Europe/Berlin")
    threading.Thread(target=_recount, args=[lw], daemon=True).start()
    with lw.running():
        for n in itertools.count(3000):
            unpaid.send({"order": n}, id=n, delay=random.uniform(0, 60), tag=f"customer:{n % 20}")
            emails.send({"to": f"customer{n}@example.{'com' if n % 100 else 'invalid'}"}, tag="receipt")
            webhooks.send({"order": n}, key=f"partner:{n % 7}")
            if n % 10 == 0:
                exports.send({"report": n})
                _report("trading")
            time.sleep(0.3)


def _recount(lw: Client) -> None:
    """Holds one lock while it waits for another."""
    with lw.lock("stock:recount"), lw.lock("inventory:rebuild"):
        _forever()


def _take_cues() -> None:
    while os.read(0, 1):
        _cues.release()
    os._exit(0)  # the director is gone


if __name__ == "__main__":
    logging.disable()  # the failures are staged
    threading.Thread(target=_take_cues, daemon=True).start()
    _cues.acquire()  # never comes if the director was interrupted while it started this process
    globals()[sys.argv[1]](Client(sys.argv[2]), *sys.argv[3:])
