"""A shop that takes a lock, closes unpaid orders after a delay, and reports on a schedule, on many replicas."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

from fastapi import FastAPI, Query
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

import latchwork

logging.basicConfig(level=logging.INFO)
log = logging.getLogger("shop")


class Order(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)

    id: int
    create_time: datetime
    money: Decimal
    order_no: str


lw = latchwork.AsyncClient(namespace="shop")
unpaid = lw.queue("unpaid", Order)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with lw, lw.running():
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/doSomething", response_class=PlainTextResponse)
async def do_something(seconds: Annotated[float, Query(ge=0, le=60)] = 1) -> str:
    """Work for some seconds, unless someone else is at it. The lock lasts 5 s at most, and the work stops with it."""
    lease = await lw.lock("doSomething", ttl=5, max_hold=5).try_acquire()
    if lease is None:
        return "Failed"
    try:
        async with lease:
            await asyncio.sleep(seconds)
    except latchwork.LeaseLost:
        return "Failed"
    return "Success"


@app.get("/redisZset/publishDelayedMsg")
async def publish_delayed_msg(delay: Annotated[float, Query(ge=0, le=86400)] = 60) -> list[Order]:
    """Place an order that is closed after `delay` seconds, and list all that are pending."""
    order = Order(id=1, create_time=datetime.now(UTC), money=Decimal("12.34"), order_no="orderNo1")
    await unpaid.send(order, delay=delay)
    return [message.body async for message in unpaid.messages()]


@unpaid.handler
async def close_order(message: latchwork.Message[Order]) -> None:
    log.info("closed %s, message %s", message.body.order_no, message.id)


@lw.cron("0/10 * * * * ?", name="report")
async def report(tick: latchwork.Tick) -> None:
    stats = await unpaid.stats()
    log.info("report of %s: %d unpaid", tick.due.isoformat(), stats.pending)
