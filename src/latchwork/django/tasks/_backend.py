"""Enqueueing tasks, finding their results, and the backend's settings."""

import inspect
import json
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS
from django.utils import timezone
from django.utils.crypto import get_random_string

from latchwork import Client, Message, Queue
from latchwork._core.checks import NAME_LIMIT, quoted
from latchwork._core.lazy import OnFirstUse
from latchwork._messages.record import decode_record
from latchwork._outbox import changes, table
from latchwork.django._client import client
from latchwork.django._relay import DatabaseRelay, relay_of
from latchwork.django.tasks import _declared
from latchwork.django.tasks._declared import Task
from latchwork.django.tasks._framework import BaseTaskBackend, base, exceptions, normalize_json, signals
from latchwork.django.tasks._results import Call, History, result_of
from latchwork.django.tasks._running import run_task

# Django promises no second attempt, so a task gets one only if the project asks for it.
_DEFAULTS = {"retries": 0, "retain": 24 * 3600}
_HEAD_SIZE = 21  # of a record: the part that the server adds
_OPTIONS = {"outbox", *inspect.signature(Queue.handler).parameters} - {"self", "function", "source"}


class Backend(BaseTaskBackend):
    """Each of `QUEUES` is the latchwork queue `tasks.NAME`, or `tasks.ALIAS.NAME` for another backend than "default".

    `OPTIONS` are those of `Queue.handler`, and `"outbox"`: `True`, or a database's alias, to enqueue with its commit.
    """

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Task) -> None:
        super().validate_task(task)
        _declared.note(task)

    def enqueue(self, task: Task, args: Any, kwargs: Any) -> "base.TaskResult[Any]":
        self.validate_task(task)
        self.declare()
        args, kwargs = json.loads(json.dumps(normalize_json([args, kwargs]), allow_nan=False))  # as the task gets them
        at = task.run_after
        call = Call(task.module_path, args, kwargs, task.queue_name, at.isoformat() if at else None, time.time())
        at = timezone.make_aware(at) if at and timezone.is_naive(at) else at
        id, priority, queue = get_random_string(32), int(task.priority), self._queue(task.queue_name)
        if relay := self._relay:
            change, _ = changes.send(relay.hub, queue, call, {"id": id, "at": at, "priority": priority})
            relay.write(change._replace(token=_token(id)))
        else:
            queue.send(call, id=id, at=at, priority=priority)
        result = result_of(self.alias, task, Message(id, call, state="pending", priority=priority), History(0, []))
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> "base.TaskResult[Any]":
        id = str(result_id)
        message = None
        if id.isascii() and 0 < len(id) <= NAME_LIMIT:
            # In the order in which it travels, so that it cannot slip past.
            waiting = self._in_outbox(id)
            message = next(filter(None, (queue.get(id) for queue in self._queues.values())), waiting)
        task = _declared.find(message.body.task) if message and isinstance(message.body, Call) else None
        if not (message and task):
            raise exceptions.TaskResultDoesNotExist(result_id)
        return result_of(self.alias, task, message, History.of(message))

    def check(self, **kwargs: Any) -> Iterator[checks.CheckMessage]:
        if not apps.is_installed("latchwork.django"):
            hint = 'Add "latchwork.django" to INSTALLED_APPS.'
            yield checks.Error(f"TASKS[{self.alias!r}] needs latchwork's app.", hint, id="latchwork.E002")
        try:
            self._declare_on(Client().queue("check", Call))
        except ImproperlyConfigured as error:
            yield checks.Error(str(error), id="latchwork.E003")

    def declare(self) -> None:
        """Give the queues their handler, unless they have it: Django makes a backend for each thread."""
        for queue in self._queues.values():
            if queue.name not in queue._handlers:
                self._declare_on(queue)

    def _declare_on(self, queue: Queue[Call]) -> None:
        # Only a child process can be stopped, whether the task is plain or async.
        needs_process = any(self.options.get(name) is not None for name in ("timeout", "max_memory"))
        options: dict[str, Any] = {**_DEFAULTS, "process": needs_process, **self.options}
        try:
            if unknown := options.keys() - _OPTIONS:
                raise ValueError(f"there is no option {quoted(min(unknown))}; there are {', '.join(sorted(_OPTIONS))}")
            if not options["retain"]:
                raise ValueError("retain must be more than 0, as it is for how long results are kept")
            if options.pop("outbox", None):
                _ = self._relay
            queue.handler(**options)(partial(run_task, self.alias, options["retries"]))
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"TASKS[{self.alias!r}]['OPTIONS']: {error}") from None

    @OnFirstUse
    def _queues(self) -> dict[str, Queue[Call]]:
        """With empty `QUEUES` any name is allowed. No worker could know them all, so they share one queue."""
        stem = "tasks" if self.alias == base.DEFAULT_TASK_BACKEND_ALIAS else f"tasks.{self.alias}"
        names = {name: f"{stem}.{name}" for name in sorted(self.queues)} or {"": stem}
        return {name: client().queue(own, Call) for name, own in names.items()}

    def _queue(self, name: str) -> Queue[Call]:
        return self._queues[name if self.queues else ""]

    @property
    def _relay(self) -> DatabaseRelay | None:
        wanted = self.options.get("outbox")
        return relay_of(DEFAULT_DB_ALIAS if wanted is True else wanted) if wanted else None

    def _in_outbox(self, id: str) -> Message[Call] | None:
        payload = self._relay and self._relay.payload_of(_token(id))
        args = changes.arguments("send", payload) if payload else None
        if not args:
            return None
        record = decode_record(bytes(_HEAD_SIZE) + args[2])
        return Message(id, msgspec.json.decode(record.body, type=Call), state="pending", priority=record.priority)


def _token(id: str) -> int:
    """By which a task's row is found again."""
    return int(table.digest(id), 16) >> 1
