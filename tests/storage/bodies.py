"""The typed bodies in the dump of format 2, which has the names of these classes and of their fields."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from pydantic import BaseModel, Field


@dataclass
class Paid:
    amount: Decimal


@dataclass
class Refunded:
    amount: Decimal


@dataclass
class Statement:
    at: datetime
    entries: list[Paid | Refunded]


class Update(BaseModel):
    name: str | None = None
    email: str | None = None


class Renamed(BaseModel):
    user_id: int = Field(serialization_alias="userId")


class Event(BaseModel):
    what: Paid | Refunded


Body = Paid | Refunded | Statement | Update | Renamed | Event
ONE, NOON = Decimal("1.50"), datetime(2030, 1, 1, 12, tzinfo=UTC)
BODIES = [
    Refunded(ONE),
    Statement(NOON, [Refunded(ONE), Paid(ONE)]),
    Statement(NOON, [Paid(ONE), Refunded(ONE)] * 20),  # enough for its notes to be compressed
    Update(email=None),
    Renamed(user_id=7),
    Event(what=Refunded(ONE)),
]
