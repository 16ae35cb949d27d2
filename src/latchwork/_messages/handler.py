"""A queue's handler, as data for the worker: its function, its options, and what each way of failing means."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from latchwork._core.checks import accepts, count, is_async, key_bytes, quoted
from latchwork._core.failures import log_failure, members
from latchwork._core.logs import Log
from latchwork._core.times import MICRO, Duration, delay_micros, seconds
from latchwork._core.user_function import UserFunction
from latchwork._messages.claims import Claim, Ending, failure
from latchwork._messages.core import QueueCore
from latchwork._messages.exchange import Rules, Terms, crash_limit
from latchwork._messages.outcomes import encode_result
from latchwork._messages.types import Backoff, Rate, Reject, Retry

log = Log("latchwork.messages")


@dataclass(frozen=True, kw_only=True)
class HandlerOptions:
    """As the user gave them to `queue.handler`."""

    concurrency: int
    retries: int
    backoff: Backoff
    timeout: Duration | None
    lease: Duration
    rate: Rate | None
    source: str | bytes | None
    per_key: int | None
    ordered: bool
    key_rate: Rate | None
    retain: Duration
    process: bool
    max_memory: int | None


class Handler:
    def __init__(self, queue: QueueCore, options: HandlerOptions) -> None:
        if not isinstance(backoff := options.backoff, Backoff):
            raise TypeError(f"backoff must be a Backoff, such as Backoff(first=1), not {type(backoff).__name__}")
        self.queue = queue
        self.options = options
        self.concurrency = count(options.concurrency, "concurrency", least=1, most=100_000)
        self.retries = count(options.retries, "retries", least=0)
        self.backoff = backoff
        self.timeout = None if options.timeout is None else seconds(options.timeout, "timeout", least=0.001)
        lease, limit = seconds(options.lease, "lease", least=0.05), crash_limit(self.retries)
        reprieve = min(3, max(1, lease / 3))
        self.terms = Terms(lease, limit, alone_from=limit - 1, reprieve=reprieve, hears_notices=True, is_renewed=True)
        self.terms.interval, self.terms.slack = _spacing(options.rate, "rate")
        self.rules = _rules(options)
        self.source = None if options.source is None else key_bytes(options.source, "source")
        self.function: UserFunction

    def bind(self, function: Callable[..., Any]) -> None:
        process, max_memory, keeps_result = self.options.process, self.options.max_memory, bool(self.rules.retain)
        self.function = UserFunction(
            function, is_async(function, "a handler"), True, self.timeout, process, max_memory, keeps_result
        )
        if not accepts(function, 1):
            raise TypeError("a handler must take one argument, the message")

    def success(self, claim: Claim, returned: object) -> Ending | None:
        """A result that cannot be stored changes nothing about the success."""
        if not self.rules.retain:
            return None
        result = encode_result(returned)
        if result.refusal:
            _log(self.queue, claim, logging.ERROR, None, "succeeded, and is done without a result: %s", result.refusal)
            return Ending(error=f"it succeeded, but {result.refusal}")
        return Ending(result=result.json.decode()) if result.json else None

    def ending(self, claim: Claim, error: BaseException) -> Ending:
        """What an error makes of its message. If the user's own code raises in here, that is the failure."""
        try:
            return self._ending(claim, error)
        except (Exception, SystemExit) as broken:  # such as a bad delay that a subclass of `Retry` has set
            broken.__cause__ = error
            return self._failure(claim, broken, delay_micros(Backoff().delay(claim.failures)))

    def _ending(self, claim: Claim, error: BaseException) -> Ending:
        if isinstance(error, Undecodable):
            return undecodable(self.queue, claim, error)
        request = retry_or_reject_in(error)
        if isinstance(request, Reject):
            _log(self.queue, claim, logging.ERROR, request.__cause__, "was rejected, and is dead")
            return msgspec.structs.replace(
                failure("dead", request.__cause__, reason=str(request.reason)), is_rejected=True
            )
        if request is None:
            return self._failure(claim, error, delay_micros(self.backoff.delay(claim.failures)))
        if request.counts:
            return self._failure(claim, error, delay_micros(request.delay))
        return Ending("postpone", delay_micros(request.delay))

    def _failure(self, claim: Claim, error: BaseException, delay: int) -> Ending:
        if claim.failures > self.retries:
            _log(self.queue, claim, logging.ERROR, error, "failed for the last time, and is dead")
            return failure("dead", error)
        _log(self.queue, claim, logging.WARNING, error, "failed, and runs again in %.3g s", delay / MICRO)
        return failure("retry", error, delay=delay)


def _spacing(rate: Rate | None, what: str) -> tuple[float | None, float | None]:
    """The microseconds between starts, and how many of them may be saved up."""
    if rate is None:
        return None, None
    if not isinstance(rate, Rate):
        raise TypeError(f"{what} must be a Rate, such as Rate(100, per=1), not {type(rate).__name__}")
    # The slack makes up for a worker that wakes a little late, and bounds the excess in any window at 1%.
    return rate.per / rate.n * MICRO, min(rate.per / 100, 0.05) * MICRO


def _rules(options: HandlerOptions) -> Rules:
    if not isinstance(options.ordered, bool):
        raise TypeError(f"ordered must be True or False, not {type(options.ordered).__name__}")
    per_key = None if options.per_key is None else count(options.per_key, "per_key", least=1)
    if options.ordered and per_key not in (None, 1):
        raise ValueError(f"ordered=True runs one message of a key at a time, so per_key cannot be {per_key}")
    interval, slack = _spacing(options.key_rate, "key_rate")
    retain = round(seconds(options.retain, "retain") * MICRO) or None
    return Rules(1 if options.ordered else per_key, options.ordered, interval, slack, retain)


class Undecodable(Exception):
    """A body that does not fit the queue's type, so that no retry can help."""


def undecodable(queue: QueueCore, claim: Claim, error: Exception) -> Ending:
    _log(queue, claim, logging.ERROR, None, "does not decode, and is dead")
    return failure("dead", None, reason=str(error))


def retry_or_reject_in(error: BaseException) -> Retry | Reject | None:
    """The `Retry` or `Reject` that an error is, or that a group consists of. Beside a real failure there is none.

    Of several, the strictest decides: a `Reject`, then a `Retry` that counts, then the longest delay.
    """
    errors = list(members(error))
    retries = [one for one in errors if isinstance(one, Retry)]
    rejects = [one for one in errors if isinstance(one, Reject)]
    if not all(isinstance(one, (Retry, Reject)) for one in errors):
        return None
    return rejects[0] if rejects else max(retries, key=lambda retry: (retry.counts, delay_micros(retry.delay)))


def _log(queue: QueueCore, claim: Claim, level: int, error: BaseException | None, news: str, *args: object) -> None:
    attempt = claim.record.attempts + 1
    fields = {"queue": queue.name, "message_id": claim.id, "attempt": attempt}
    text, args = f"message %s of %s, attempt %d, {news}", (quoted(claim.id), quoted(queue.name), attempt, *args)
    if error is None:
        log.log(level, text, *args, extra=fields)
    else:
        log_failure(log, level, error, text, *args, extra=fields)
