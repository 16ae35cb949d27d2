"""What the two faces of a queue share: everything that does no I/O."""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar, overload

from latchwork._core.checks import quoted
from latchwork._core.times import Duration
from latchwork._messages.core import QueueCore
from latchwork._messages.handler import Handler
from latchwork._messages.types import Backoff, Message, Rate, T

_R = TypeVar("_R")
_BACKOFF = Backoff()


class HandlerDecorator(Protocol[T]):
    def __call__(self, function: Callable[[Message[T]], _R], /) -> Callable[[Message[T]], _R]: ...


class BaseQueue(Generic[T]):
    def __init__(self, core: QueueCore, handlers: dict[str, Handler]) -> None:
        self._core = core
        self._handlers = handlers

    @property
    def name(self) -> str:
        return self._core.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {quoted(self.name)}>"

    @overload
    def handler(self, function: Callable[[Message[T]], _R], /) -> Callable[[Message[T]], _R]: ...

    @overload
    def handler(
        self,
        /,
        *,
        concurrency: int = 10,
        retries: int = 10,
        backoff: Backoff = _BACKOFF,
        timeout: Duration | None = None,
        lease: Duration = 30,
        rate: Rate | None = None,
        source: str | bytes | None = None,
    ) -> HandlerDecorator[T]: ...

    def handler(
        self,
        function: Callable[[Message[T]], Any] | None = None,
        /,
        *,
        concurrency: int = 10,
        retries: int = 10,
        backoff: Backoff = _BACKOFF,
        timeout: Duration | None = None,
        lease: Duration = 30,
        rate: Rate | None = None,
        source: str | bytes | None = None,
    ) -> Any:
        """Declare the plain or async function that handles this queue's messages.

        Returning acknowledges the message, and raising retries it. See also `Retry` and `Reject`.

        Args:
            concurrency: How many messages each worker handles at once.
            retries: How often a message is tried again before it is dead.
            backoff: The pauses between attempts.
            timeout: When to cancel an async handler, which counts as a failure.
            lease: How long a dead worker's messages wait, plus 1 to 3 s. A live worker renews its claims.
            rate: A limit for all workers together.
            source: The key of a plain sorted set to drain too (member: JSON; score: due time in epoch ms).
        """
        handler = Handler(self._core, concurrency, retries, backoff, timeout, lease, rate, source)

        def register(function: Callable[[Message[T]], _R]) -> Callable[[Message[T]], _R]:
            handler.bind(function)
            if self._handlers.setdefault(self.name, handler) is not handler:
                raise ValueError(f"the queue {quoted(self.name)} already has a handler on this client")
            return function

        return register if function is None else register(function)
