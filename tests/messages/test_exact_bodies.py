"""The bodies that are spared the check by a copy are among those that would pass it."""

import enum
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal, TypedDict
from uuid import UUID

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork._messages.codec import codec, exact


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass(frozen=True, slots=True)
class Line:
    id: UUID
    price: Decimal
    size: Size | None = None


class Place(TypedDict):
    name: str
    height: float


class Order(msgspec.Struct, rename="camel", omit_defaults=True):
    order_id: int
    lines: list[Line]
    place: Place
    day: date
    at: datetime
    state: Literal["new", "paid"] = "new"
    is_gift: bool = False


ZONES = st.sampled_from([UTC, UTC, None, timezone(timedelta(seconds=3601))])


@given(st.builds(Order, at=st.datetimes(timezones=ZONES), state=..., is_gift=...))
def test_both_checks_give_the_same_verdict(order):
    def verdict(encode, *args):
        try:
            return encode(order, *args)
        except (TypeError, ValueError) as error:
            return str(error)

    assert verdict(codec(Order).encode) == verdict(codec(Order)._encode_and_read_back, False)


def test_an_ordinary_body_is_spared_the_copy():
    lines, now = [Line(UUID(int=1), Decimal("1.50"), Size.SMALL)], datetime.now(UTC)
    assert exact.check_for(Order)(Order(1, lines, {"name": "a", "height": 1.5}, now.date(), now)) < exact.DOUBT


@dataclass
class Doubling:
    n: int

    def __post_init__(self):
        self.n *= 2


class Doubled:
    def __get__(self, instance, owner):
        return vars(instance)["n"] if instance else 0

    def __set__(self, instance, value):
        vars(instance)["n"] = value * 2


@dataclass
class WithDescriptor:
    n: int = Doubled()


@dataclass
class Unfinished:
    n: int = field(init=False)


Positive = make_dataclass("Positive", [("n", Annotated[int, msgspec.Meta(gt=0)])])


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (Doubling, Doubling(1)),
        (WithDescriptor, WithDescriptor(1)),
        (Unfinished, Unfinished()),
        (Positive, Positive(0)),
        (Place, {"name": "a", "other": 1.5}),
        (Place, {"name": "a", "height": float("nan")}),
        (list[int], [True]),
        (list[Literal["new"]], ["old"]),
        (list[Size], ["s"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_body_that_only_looks_ordinary_is_refused(client, kind, body):
    with pytest.raises(TypeError, match="must be"):
        client.queue("q", kind).send(body)


def test_a_typed_body_that_repeats_one_list_is_refused_without_being_walked(client):
    with pytest.raises(ValueError, match="the limit is"):
        client.queue("q", list[list[list[int]]]).send([[[1] * 2000] * 2000] * 2000)
