"""Attributes that are made when first used."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class OnFirstUse(Generic[_T]):
    """`cached_property` without its lock of Python 3.11, which a fork can leave held for good."""

    def __init__(self, make: Callable[[Any], _T]) -> None:
        self._make = make

    def __get__(self, instance: object, owner: type) -> _T:
        if instance is None:  # as when a mock or `inspect` looks at the class
            return self  # type: ignore[return-value]
        # Two threads may each make one, and must both use the first.
        value: _T = vars(instance).setdefault(self._make.__name__, self._make(instance))
        return value
