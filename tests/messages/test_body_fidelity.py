"""What arrives is what was sent, or `send` refuses: with the classes and values that programs really use."""

import resource
import threading
import uuid
from collections import OrderedDict, UserString, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from ipaddress import IPv4Network
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID, uuid4

import attrs
import freezegun
import msgspec
import pendulum
import psutil
import pytest
import time_machine
from django.template import Context, Engine
from django.utils.functional import SimpleLazyObject, lazystr
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PrivateAttr, RootModel

import latchwork
from tests.messages.helpers import is_empty, take
from tests.messages.test_bodies import Cat, Colour, Dog, Paid, Point, Refunded

T = TypeVar("T")


@pytest.fixture
def carry(client):
    def carry(kind, body, read_as=None):
        client.queue("q", kind).send(body)
        return take(client.queue("q", read_as or kind)).body

    return carry


class Address(BaseModel):
    city: str | None = None
    street: str | None = None


class Update(BaseModel):
    kind: Literal["update"] = "update"
    request: UUID = Field(default_factory=uuid4)
    name: str | None = None
    email: str | None = None
    tags: list[str] = []
    address: Address | None = None
    others: dict[str, list[Address]] = {}


class Careless(BaseModel):
    request: UUID = Field(default_factory=uuid4)
    name: str = None
    age: int = None


class Renamed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    user_id: int = Field(serialization_alias="userId")
    note: str | None = Field(None, serialization_alias="Note")
    full_name: str | None = Field(None, validation_alias="fullName")


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str | None = None


class Hiding(BaseModel):
    token: str = Field("", exclude=True)
    _reason: str = PrivateAttr("")
    _mutex: object = None

    def model_post_init(self, context):
        self._mutex = threading.Lock()


class Rich(BaseModel):
    url: HttpUrl
    network: IPv4Network
    path: Path
    at: datetime


class Page(BaseModel, Generic[T]):
    first: T | None = None
    last: T | None = None


class FrozenAddress(Address, frozen=True):
    pass


@dataclass
class Wrapper:
    updates: list[Update]


def given(model):
    return model.model_dump(exclude_unset=True)


@pytest.mark.parametrize(
    "body",
    [
        Update(name="Ann"),
        Update(email=None),
        Update(address=Address(city="Oslo"), others={"old": [Address(), Address(street=None)]}),
        Update(others={str(number): [Address(city="Oslo")] for number in range(20_000)}),
        Careless(age=3),
        Renamed(user_id=1, note="hello", fullName="Ann"),
        Renamed(user_id=1),
        Open(colour="red"),
        Hiding(),
        Rich(url="https://example.org/a", network="10.0.0.0/8", path="/a", at=pendulum.datetime(2030, 1, 1)),
    ],
    ids=lambda body: type(body).__name__,
)
def test_pydantic_model_arrives_with_its_values_and_its_set_fields(carry, body):
    got = carry(type(body), body)
    assert (dict(got), got.model_fields_set, given(got)) == (dict(body), body.model_fields_set, given(body))


def test_set_fields_arrive_inside_other_types(carry):
    sent = [Update(name="Ann"), Update(email=None)]
    sent[0].tags.append("added to the default")
    for got in carry(Wrapper | None, Wrapper(sent)).updates, carry(list[Cat | Update], sent):
        assert [(one, given(one)) for one in got] == [(one, given(one)) for one in sent]
    (got,) = carry(frozenset[FrozenAddress], frozenset([FrozenAddress(city="Oslo")]))
    assert given(got) == {"city": "Oslo"}


def test_generic_model_arrives_with_the_arguments_of_its_place(carry):
    assert given(carry(Page[int], Page(first=1))) == {"first": 1}


def test_other_readers_see_a_model_whole(carry):
    assert carry(Address, Address(city="Oslo"), read_as=Any) == {"city": "Oslo", "street": None}


@dataclass
class Uncompared:
    meta: dict[str, Any] = field(compare=False)


@dataclass(frozen=True)
class Member:
    id: int
    extra: Any = field(compare=False)


@dataclass
class Agreeable:
    value: Any

    def __eq__(self, other):
        return True


@attrs.define
class Secretive:
    _amount: int = 0


def hiding_a_reason():
    model = Hiding()
    model._reason = "urgent"
    return model


def reordered():
    ordered = OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        (Uncompared, Uncompared({"price": Decimal("1.5")}), r"Decimal at `\$\.meta\[\.\.\.\]`"),
        (Uncompared, Uncompared({"pair": (1, 2)}), "tuple .* as a list"),
        (set[Member], {Member(1, uuid4())}, "UUID .* as a str"),
        (Agreeable, Agreeable(date(2030, 1, 1)), "date .* as a str"),
        (Any, [Agreeable(1)], "Agreeable .* as a dict"),
        (Any, {"at": pendulum.datetime(2030, 1, 1)}, "as a str"),
        (Hiding, Hiding(token="t"), r"\$\.token"),
        (Hiding, hiding_a_reason(), r"\$\._reason"),
        (Secretive, Secretive(5), r"\$\._amount"),
        (Open, Open(price=Decimal(1)), "Decimal"),
        (Path, PureWindowsPath("a/b"), "as a PosixPath"),
        (Any, {None: 1}, "cannot be a key"),
        (Any, reordered(), "another order"),
        (list[Paid | Refunded], [Cat()], "must be"),
    ],
)
def test_loss_is_refused_whatever_the_class_calls_equal(client, kind, body, cause):
    with pytest.raises(TypeError, match=cause):
        client.queue("q", kind).send(body)
    assert is_empty(client.queue("q"))


class Count(int):
    pass


class Ratio(float):
    pass


class OrderId(str):
    def __str__(self):
        return "not its text"


RENDERED = Engine().from_string("Hello {{ name }}").render(Context({"name": "Ann"}))
MOMENT = pendulum.datetime(2030, 1, 2, 3, 4, 5, 6, tz="Asia/Shanghai")


@pytest.mark.parametrize(
    ("kind", "sent", "expected"),
    [
        *((kind, RENDERED, "Hello Ann") for kind in (Any, str)),
        *((kind, Path("/a/b"), "/a/b") for kind in (Any, str)),
        *((kind, Count(3), 3) for kind in (Any, int)),
        *((kind, Ratio(0.5), 0.5) for kind in (Any, float)),
        (Any, lazystr("later"), "later"),
        (Any, UserString("wrapped"), "wrapped"),
        (Any, Colour.RED, "red"),
        (Any, {RENDERED: 1}, {"Hello Ann": 1}),
        (Any, defaultdict(list, a=[1]), {"a": [1]}),
        (str, OrderId("o-1"), "o-1"),
        (OrderId, OrderId("o-1"), OrderId("o-1")),
        (Path, Path("a b/ü"), Path("a b/ü")),
        (Path | None, Path("a"), Path("a")),
        (str | Path, Path("a"), Path("a")),
        (str | Path, "a", "a"),
        (dict[Path, int], {Path("a"): 1}, {Path("a"): 1}),
        (set[Path], {Path("a")}, {Path("a")}),
        (set[str], {RENDERED, ""}, {"Hello Ann", ""}),
        (Sequence[int], (1, 2), [1, 2]),
        (datetime, MOMENT, datetime.fromisoformat("2030-01-02T03:04:05.000006+08:00")),
        (pendulum.DateTime, MOMENT, MOMENT),
        (date, MOMENT.date(), date(2030, 1, 2)),
        (timedelta, pendulum.duration(days=2, microseconds=5), timedelta(days=2, microseconds=5)),
    ],
)
def test_everyday_value_arrives_as_the_type_of_its_place(carry, kind, sent, expected):
    holder = make_dataclass("Holder", [("value", kind)])
    for got in carry(kind, sent), carry(holder, holder(sent)).value:
        assert (type(got), got) == (type(expected), expected)


@dataclass
class Event:
    what: Paid | Refunded
    more: "list[Event | Paid]" = field(default_factory=list)
    note: str = field(default="", init=False)


@dataclass
class Box(Generic[T]):
    content: T


@attrs.frozen
class Attrs:
    what: Annotated[Paid | Refunded | None, "note"] = None


class Struct(msgspec.Struct, rename="camel", tag=True):
    the_event: Paid | Refunded


class Typed(TypedDict):
    what: Paid | Refunded
    also: NotRequired[Paid | Refunded]


class Pair(NamedTuple):
    what: Paid | Refunded
    point: Point


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (Event, Event(Refunded(1), [Paid(2), Event(Refunded(3))])),
        (Event | Paid, Event(Paid(1))),
        (Box[Paid | Refunded], Box(Refunded(1))),
        (Attrs, Attrs(Refunded(1))),
        (Attrs, Attrs()),
        (Struct, Struct(Refunded(1))),
        (Typed, {"what": Refunded(1)}),
        (Pair, Pair(Refunded(1), Point(1, 2))),
        (list[Paid | Refunded], [Refunded(1), Paid(1)] * 10_000),
        (dict[int, tuple[Paid | Refunded, str]], {1: (Refunded(1), "a"), 2: (Paid(1), "b")}),
        (list[NewType("Settled", Paid) | Cat], [Paid(1)]),
        (list[Cat | Dog], [Dog(), Cat()]),
        (list[str | datetime | Path], ["2030-01-01T00:00:00", datetime(2030, 1, 1, tzinfo=UTC), Path("a")]),
        (list[list[Paid] | list[Refunded]], [[Refunded(1)], [Paid(1)]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_union_inside_a_body_keeps_its_member(carry, kind, body):
    assert repr(carry(kind, body)) == repr(body)


class Opened(BaseModel):
    id: int
    note: str | None = None


class Closed(BaseModel):
    id: int
    note: str | None = None


class Ticket(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")
    last: Opened | Closed = Field(alias="Last")
    day: date = date(2030, 1, 1)
    payments: dict[str, list[Paid | Refunded]] = {}
    parent: "Ticket | None" = None


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (Ticket, Ticket(Last=Closed(id=1), more=[1])),
        (Ticket, Ticket(Last=Opened(id=1), payments={"a": [Paid(1), Refunded(1)]})),
        (Ticket | Paid, Ticket(Last=Opened(id=1), parent=Ticket(Last=Closed(id=2, note=None)))),
        (list[Ticket], [Ticket(Last=Opened(id=1)), Ticket(Last=Closed(id=1))]),
        (Box[Ticket], Box(Ticket(Last=Closed(id=1)))),
        (RootModel[list[Opened | Closed]], RootModel[list[Opened | Closed]]([Closed(id=1), Opened(id=1)])),
    ],
)
def test_union_inside_a_pydantic_model_keeps_its_member_though_the_fields_are_the_same(carry, kind, body):
    got = carry(kind, body)
    assert (got, repr(got)) == (body, repr(body))
    if isinstance(body, BaseModel):
        assert got.model_dump(exclude_unset=True) == body.model_dump(exclude_unset=True)


def test_union_inside_a_body_between_versions_of_its_type(client, carry):
    old, swapped = (make_dataclass("Event", [("what", kind)]) for kind in (Paid, Refunded | Paid))
    assert carry(old, old(Paid(1)), read_as=Event) == Event(Paid(1))
    assert carry(Event, Event(Paid(1)), read_as=swapped) == swapped(Paid(1))
    assert carry(list[Event | Cat], [Event(Refunded(1))], read_as=list[Event]) == [Event(Refunded(1))]
    client.queue("q", Event).send_many([Event(Refunded(1)), Event(Paid(2))])
    assert take(client.queue("q", old)).body == old(Paid(2))
    (dead,) = client.queue("q").messages("dead")
    assert "it has a Refunded" in dead.error


class Texts(BaseModel):
    texts: list[str]


def send_too_much(url, namespace):
    text = "x" * 10**6
    bodies = [
        (Any, [text] * 5000),
        (Any, [{text: 1}] * 5000),
        (Any, [[[None] * 2000] * 2000] * 2000),
        (Any, [10**4000] * 10**6),
        (Any, [OrderId(text)] * 5000),
        (list[bytes], [text.encode()] * 5000),
        (Box[list[str]], Box([text] * 5000)),
        (Texts, Texts(texts=[text] * 5000)),
    ]
    with latchwork.Client(url, namespace=namespace) as lw:
        lw.queue("q").send(text)
        room = psutil.Process().memory_info().vms + 300 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        for kind, body in bodies:
            with pytest.raises(ValueError, match="the limit is 4,194,304"):
                lw.queue("q", kind).send(body)
        return lw.queue("q").stats().pending


def test_size_is_refused_before_memory_is_spent(spawn, url, namespace):
    assert spawn(send_too_much, url, namespace).result() == 1


def test_times_and_durations_of_other_libraries_set_when_a_message_is_due(client):
    queue = client.queue("q")
    assert queue.send(1, at=MOMENT.set(year=2130)).due == datetime(2130, 1, 1, 19, 4, 5, 6, UTC)
    second_time = pendulum.datetime(2130, 10, 29, 2, 30, tz="Europe/Berlin", fold=1)
    assert queue.send(1, at=second_time).due == datetime(2130, 10, 29, 1, 30, tzinfo=UTC)
    now = queue.send(1).due
    for delay in pendulum.duration(hours=1), Decimal(3600), Count(3600):
        assert 3600 <= (queue.send(1, delay=delay).due - now).total_seconds() < 3660


@dataclass
class Stamped:
    at: datetime
    day: date


@dataclass
class StampedLate:
    at: "datetime"
    day: "date"


def send_while_frozen(url, namespace, library, model):
    freeze = freezegun.freeze_time if library == "freezegun" else time_machine.travel
    with latchwork.Client(url, namespace=namespace) as lw, freeze(datetime(2131, 5, 6, tzinfo=UTC)):
        now = datetime.now(UTC)
        for kind, body in (model, model(now, now.date())), (datetime, now), (list[datetime], [now]):
            lw.queue("q", kind).send(body)
            assert take(lw.queue("q", kind)).body == body
        assert lw.queue("q").send(1, at=now).due == now
        with lw.lock("a", ttl=1), pytest.raises(latchwork.LockTimeout):  # its own clock goes on
            latchwork.Client(url, namespace=namespace).lock("a", wait=1.5).acquire()
    return now.year


@pytest.mark.parametrize("model", [Stamped, StampedLate])
@pytest.mark.parametrize("library", ["freezegun", "time-machine"])
def test_bodies_and_locks_work_under_a_frozen_clock(spawn, url, namespace, library, model):
    assert spawn(send_while_frozen, url, namespace, library, model).result() == 2131


class Session(BaseModel):
    _user: str = PrivateAttr(default_factory=lambda: "anonymous")
    _roles: list = PrivateAttr(["reader"])
    _id: object = PrivateAttr(default_factory=uuid.uuid4)


@pytest.mark.parametrize("change", [lambda one: setattr(one, "_user", "root"), lambda one: one._roles.append("admin")])
def test_private_attribute_that_has_left_its_default_is_refused(carry, change):
    session = Session()
    assert carry(Session, session)._user == "anonymous"
    change(session)
    with pytest.raises(TypeError, match=r"_user|_roles"):
        carry(Session, session)


def test_proxy_of_a_string_arrives_as_the_string(carry):
    assert carry(dict, {"name": SimpleLazyObject(lambda: "text")}) == {"name": "text"}


def test_model_that_pydantic_cannot_write_is_refused_without_quoting_it(carry):
    class Upload(BaseModel):
        content: bytes

    with pytest.raises(TypeError, match="cannot be written as JSON"):
        carry(Upload, Upload(content=b"\xff"))
