"""What the services of a queue share: their request, and how a claimed message becomes a run and then an ending."""

from abc import abstractmethod
from datetime import datetime

from latchwork._core.checks import quoted
from latchwork._core.runtime import Runtime
from latchwork._core.telemetry import Telemetry
from latchwork._core.times import instant
from latchwork._messages import store
from latchwork._messages.claims import Claim, Ending
from latchwork._messages.exchange import Exchange, Rules, Terms
from latchwork._messages.handler import Handler, Undecodable
from latchwork._messages.renewal import Progress
from latchwork._redis.session import Session
from latchwork._worker.runs import Run
from latchwork._worker.service import Service, Start


class QueueService(Service):
    def __init__(self, session: Session, handler: Handler, worker: str, start: Start) -> None:
        queue = self._queue = handler.queue
        label = f"the queue {quoted(queue.name)}"
        super().__init__(session, label, queue.keys, queue.keys[0], handler.terms.lease, start)
        self.handler = handler
        self._worker = worker
        self._rules = None if handler.rules == Rules() else handler.rules
        self._since = 0
        self._started: tuple[int, datetime | None] = 0, None
        """The latest token, and its time."""
        self._note_progress = Progress(session, queue.keys).note

    def name(self, id: str) -> tuple[str, dict[str, object]]:
        return f"message {quoted(id)} of {quoted(self._queue.name)}", {"queue": self._queue.name, "message_id": id}

    async def settle(self, runtime: Runtime) -> None:
        while self.has_unreported():
            self._collect()
            await self._exchange(runtime, 0)

    @abstractmethod
    async def _exchange(self, runtime: Runtime, free: int) -> object:
        """Report the runs that have ended, and claim for so many slots; or else repeat an unanswered request."""

    def _ask_for(self, free: int, terms: Terms, suspect_room: int) -> None:
        ended, limit = self._next_ended(store.BATCH), min(free, store.BATCH)
        self._ask(
            Exchange(terms, ended, limit, suspect_room, self._worker, self._rules, self._since), may_claim=free > 0
        )

    def _run_for(self, claim: Claim, tracing: Telemetry | None) -> Run:
        queue, record = self._queue, claim.record
        try:
            body = queue.decode(record)
        except ValueError as error:
            raise Undecodable(str(error)) from None
        span = None
        if tracing:
            span = tracing.span("handle", queue.attributes() | {"messaging.message.id": claim.id}, record.details.trace)
        if self._started[0] != claim.token:
            self._started = claim.token, instant(claim.token)
        message = queue.message(claim.id, record, "running", body, self._started[1], self._worker)
        message._claim = claim  # type: ignore[misc]  # as `attach` does, but without a call for each message
        claim.on_report = self._note_progress
        return Run(self.handler.function, message, claim, span)

    def _ending_of(self, run: Run) -> Ending | None:
        claim = run.claim
        if run.error is not None:
            ending = super()._ending_of(run)
        else:
            ending = None if run.result is None else self.handler.success(claim, run.result)
        if claim.progress:
            ending = ending or Ending()
            ending.progress = claim.progress.decode()
        return ending

    def _ending(self, claim: Claim, error: BaseException | None, is_recalled: bool) -> Ending | None:
        if error is None:
            return None
        return Ending("hand back") if is_recalled else self.handler.ending(claim, error)
