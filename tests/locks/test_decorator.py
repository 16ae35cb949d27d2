"""`@lw.locked`: the names that it makes, and the functions that it can guard."""

import asyncio
import enum
import functools
import inspect
import io
import threading
from collections import OrderedDict, deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from unittest.mock import MagicMock
from uuid import UUID

import pydantic
import pytest

from tests.support.waiting import eventually


def test_decorator_names_the_lock_from_the_arguments(client):
    @client.locked("order:{order.id}:{step}")
    def pay(order, step="pay"):
        return [status.name for status in client.locks()]

    assert pay(SimpleNamespace(id=7)) == ["order:7:pay"]
    assert pay(step="{order}", order=SimpleNamespace(id=8)) == ["order:8:{order}"]
    assert (pay.__name__, client.locks()) == ("pay", [])


async def test_decorated_async_function_runs_one_call_at_a_time(client):
    steps = []

    @client.locked("n:{number}")
    async def work(number):
        steps.append("in")
        await asyncio.sleep(0.01)
        steps.append("out")

    await asyncio.gather(work(1), work(1), work(1))
    assert inspect.iscoroutinefunction(work)
    assert steps == ["in", "out"] * 3


def test_decorator_refuses_what_it_could_not_guard(client):
    with pytest.raises(ValueError, match="parameters are: order"):
        client.locked("{ordre}")(lambda order: None)
    with pytest.raises(TypeError, match="generator"):
        client.locked("a")(lambda: (yield))
    with pytest.raises(TypeError, match="returned a coroutine"):
        client.locked("a")(lambda: asyncio.sleep(0))()
    for name in ("{order}", "{order!r}", "{order!s}"):
        with pytest.raises(TypeError, match="no text to name a lock by"):
            client.locked(name)(lambda order: None)(object())


def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def awaiting(function):
    async def wrapper():
        return function()

    return wrapper


def generator():
    yield


async def async_generator():
    yield


async def coroutine():
    pass


class Generating:
    def __call__(self):
        yield


class Entering:
    def __enter__(self): ...

    def __exit__(self, *raised): ...


class EnteringAsync:
    async def __aenter__(self): ...

    async def __aexit__(self, *raised): ...


UNRUN = [
    Entering,
    wrapped(EnteringAsync),
    contextmanager(generator),
    asynccontextmanager(async_generator),
    wrapped(generator),
    wrapped(async_generator),
    wrapped(coroutine),
    functools.partial(generator),
    Generating(),
    lambda: (number for number in range(3)),
    lambda: map(print, [1]),
]


@pytest.mark.parametrize("function", UNRUN)
async def test_function_whose_body_would_run_after_the_release_is_refused(client, function):
    with pytest.raises(TypeError, match="a @locked function"):
        client.locked("a")(function)()
    with pytest.raises(TypeError, match="a @locked function"):
        await client.locked("a")(awaiting(function))()
    assert client.locks() == []


@pytest.mark.parametrize("value", [io.BytesIO(), Path(), memoryview(b""), threading.Lock(), MagicMock()])
def test_result_that_is_already_of_use_is_returned_though_it_can_be_entered(client, value):
    assert client.locked("a")(lambda: value)() is value


async def test_partials_methods_and_callable_objects_run_under_the_lock(client):
    def names(number=None):
        return [status.name for status in client.locks()]

    class Service:
        @client.locked("n:{number}")
        def method(self, number):
            return names()

        async def __call__(self, number):
            return names()

    lock = client.locked("n:{number}")
    assert Service().method(1) == lock(functools.partial(names, number=1))() == ["n:1"]
    assert await lock(Service())(2) == await lock(functools.partial(Service(), number=2))() == ["n:2"]


async def test_lock_is_held_until_a_returned_future_or_task_has_ended(client):
    returned = threading.Event()

    def is_locked_later():
        returned.wait(0.2)  # only a call that has let go too early can set it
        return bool(client.locks())

    with ThreadPoolExecutor() as pool:
        for start in (
            lambda: pool.submit(is_locked_later),
            lambda: asyncio.create_task(asyncio.to_thread(is_locked_later)),
        ):
            future = await client.locked("a")(awaiting(start))()
            assert future.done()
            assert future.result()
        future = client.locked("a")(lambda: pool.submit(is_locked_later))()
        returned.set()
        assert future.result()


@pytest.mark.parametrize("on_lost", [wrapped(lambda lease: coroutine()), lambda lease: generator()])
def test_on_lost_that_returns_its_work_undone_is_logged(client, caplog, on_lost):
    client.lock("a", max_hold=0.3, on_lost=on_lost).acquire()
    eventually(lambda: "TypeError: on_lost returned a" in caplog.text)


@dataclass
class Box:
    content: object


class Model(pydantic.BaseModel):
    content: set[str] | str


class Colour(enum.Enum):
    RED = 1


class Named:
    def __str__(self):
        return "/users/{id}/{part}"


class ShowsItsId:
    def __str__(self):
        return f"job-{id(self)}"


def name_for(client, value, template="{value}"):
    return client.locked(template)(lambda value: client.locks()[0].name)(value)


@pytest.mark.parametrize(
    "value",
    [
        *({"a", "b"}, frozenset("a"), set(), {"a": 1, "b": 2}, OrderedDict(a=1), {"a": 1}.keys(), {"a": 1}.values()),
        *([{"a", "b"}], (1, [frozenset("ab")]), deque([{"a", "b"}]), namedtuple("Pair", "one")({"a", "b"})),
        *(Box({"a", "b"}), Box([{"a": 1, "b": 2}]), Model(content={"a", "b"}), SimpleNamespace(ids={"a", "b"})),
        *([object()], [Named()], Box(object()), name_for, iter([]), Named().__str__, ShowsItsId()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_that_can_print_differently_in_another_process_names_no_lock(client, value):
    with pytest.raises(TypeError, match="name a lock"):
        name_for(client, value)


@pytest.mark.parametrize(
    "value",
    [
        *("{a} at 0x1f", b"{a}", 7, 1.5, None, Decimal("1.50"), UUID(int=1), date(2030, 1, 2), Colour.RED, Named()),
        *(PurePosixPath("/{a}"), ["{a}", 1], (1, ("a",)), Box("{a}"), Box("it's {a} at 0x1f"), Model(content="{a}")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_everyday_value_names_its_lock_as_it_prints(client, value):
    assert name_for(client, value) == f"{value}"


def test_part_of_a_dict_names_a_lock_and_a_repr_with_an_address_does_not(client):
    assert name_for(client, {"id": 7}, "order:{value[id]:03}") == "order:007"
    with pytest.raises(TypeError, match="memory address"):
        name_for(client, Named(), "{value!r}")
