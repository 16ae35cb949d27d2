"""What a queue's consumer and the cron scheduler share: the life of a claim, from its run to the report of its end."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import msgspec

from latchwork._core.logs import Log
from latchwork._core.runtime import Runtime
from latchwork._core.script import Keys, Script
from latchwork._core.telemetry import Telemetry, telemetry
from latchwork._core.times import MICRO, clock
from latchwork._messages import store
from latchwork._messages.claims import Claim, Ended, Ending, Settled, read_reply
from latchwork._messages.renewal import HeldClaims
from latchwork._redis.session import Session
from latchwork._worker.runs import Run

log = Log("latchwork.worker")

Start = Callable[["Service", Run], None]
_Reply = TypeVar("_Reply", bound=Settled)


class _Request(NamedTuple):
    asked: msgspec.Struct
    may_claim: bool


class Service(ABC):
    def __init__(self, session: Session, label: str, keys: Keys, channel: bytes, lease: float, start: Start) -> None:
        self.session = session
        self.label = label
        self.is_stopping = False
        self.running: set[Run] = set()
        self.finished: deque[Run] = deque()
        self.nudge: Callable[[], None] = lambda: None
        """Asks for another step soon. The worker sets it, and any thread may call it."""
        self.interrupt: Callable[[Run], None] = lambda run: None
        """Stops a run that was aborted, or taken over. The worker sets it, and the renewer's thread calls it."""
        self.take_slots: Callable[[int], int] = lambda wanted: wanted
        """How many of these runs the worker's cap allows in this step. After a 0, a nudge says when to ask again."""
        self._keys = keys
        self._channel = channel
        self._start = start
        self._caller = store.Caller(session)
        self._claims = HeldClaims(session, keys[:3], lease, lambda: self.nudge(), self._revoke)
        self._ended: list[Claim] = []
        self._request: _Request | None = None

    @abstractmethod
    async def step(self, runtime: Runtime) -> float:
        """Report what has finished and start what is due. Returns seconds until there may be more to do."""

    @abstractmethod
    async def settle(self, runtime: Runtime) -> None:
        """Report what has finished, and look for nothing new."""

    @abstractmethod
    def hear(self, notice: bytes) -> None:
        """Take in a message from the channel, on the listener's thread."""

    @abstractmethod
    def _run_for(self, claim: Claim, tracing: Telemetry | None) -> Run: ...

    @abstractmethod
    def _ending(self, claim: Claim, error: BaseException | None, is_recalled: bool) -> Ending | None:
        """What the end of a run means. This must not raise, or the claim would be held for ever."""

    @abstractmethod
    def name(self, id: str) -> tuple[str, dict[str, object]]:
        """The words and the fields for a claim in the log."""

    def is_woken_by_notice(self) -> bool:
        """Whether what it has just heard calls for a step now."""
        return True

    def has_unreported(self) -> bool:
        return bool(self.finished or self._ended or (self._request and self._request.may_claim))

    def needs_grace(self) -> bool:
        """Whether there is work to finish or to report. Without any, an outage does not hold up a shutdown."""
        return bool(self.running or self._ended)

    def prepare_to_vanish(self) -> None:
        """The grace is over, and the process may end while runs go on. Any thread may call this."""
        self._claims.shorten()

    def may_vanish(self) -> bool:
        """Whether the server has been told all that it can be before the last threads finish."""
        is_told = self._claims.is_shortened or not self._claims.held
        return is_told and not self.has_unreported() and not any(run.function.can_be_stopped for run in self.running)

    def watch(self) -> None:
        is_subscribed = False

        def hear(notice: bytes) -> None:
            nonlocal is_subscribed
            was_subscribed, is_subscribed = is_subscribed, self.session.wakeups.is_live(self._channel)
            if is_subscribed and not was_subscribed:  # it may have missed a "renew", as for an abort
                self._claims.renew_now()
            if notice == b"renew":  # see reprieve.lua
                self._claims.renew_now()
            else:
                self.hear(notice)
                if self.is_woken_by_notice():
                    self.nudge()

        self.session.wakeups.read(self._channel, self._caller.name, hear)

    def close(self) -> None:
        self.session.wakeups.unwatch(self._channel, self._caller.name)
        self._claims.close()

    def finish(self, run: Run) -> None:
        """Any thread may call this."""
        run.claim.end()
        self.finished.append(run)
        self.nudge()

    def _revoke(self, claim: Claim) -> None:
        for run in list(self.running):
            if run.claim is claim:
                self.interrupt(run)

    def _ending_of(self, run: Run) -> Ending | None:
        return self._ending(run.claim, run.error, run.is_recalled or run.claim.is_revoked)

    def _collect(self) -> None:
        while self.finished:
            run = self.finished.popleft()
            self.running.discard(run)
            run.claim.ending = self._ending_of(run)
            self._ended.append(run.claim)

    def _next_ended(self, most: int) -> Ended:
        """As many as one script should settle. A body counts too, as freeing it takes the server time."""
        claims, size = self._ended[:most], 0
        for count, claim in enumerate(claims, 1):
            size += len(claim.record.body)
            if ending := claim.ending:
                size += 4096 if ending.verdict else len(ending.result or "") + len(ending.progress or "")
            if size >= store.BATCH_BYTES:
                return Ended.of(claims[:count])
        return Ended.of(claims)

    def _ask(self, asked: msgspec.Struct, *, may_claim: bool) -> None:
        """The request stays until it is answered: only its repeat brings back claims whose reply was lost."""
        self._caller.begin()
        self._request = _Request(asked, may_claim)

    async def _send(self, runtime: Runtime, script: Script, kind: type[_Reply]) -> tuple[Any, _Reply, list[Claim]]:
        """Send the request, and start the runs that it has claimed. Returns the request, reply and claims."""
        assert self._request
        asked = self._request.asked
        args = [msgspec.msgpack.encode(asked)]
        for _ in range(3):
            sent_at = clock()
            packed = await self._call(runtime, script, args)
            reply, claims = read_reply(packed, kind, sent_at + self._claims.lease)
            # Nobody renewed these claims while the reply waited, say for a blocked loop. A repeat checks them.
            if not claims or clock() - sent_at < self._claims.lease / 2:
                break
        self._request = None
        if reply.late or reply.taken_back or reply.rewound_by:
            self._log_trouble(reply)
        self._claims.held.difference_update(self._ended[: reply.settled])
        del self._ended[: reply.settled]
        self._begin(claims)
        if self._claims.urged_at > sent_at:  # one of these may have been aborted before its reply arrived
            self._claims.renew_now()
        return asked, reply, claims

    def _call(self, runtime: Runtime, script: Script, args: list[bytes]) -> Awaitable[Any]:
        return self._caller.send(runtime, script, self._keys, args, 0)

    def _begin(self, claims: list[Claim]) -> None:
        self._claims.held.update(claims)
        tracing = telemetry()
        for claim in claims:
            if self.is_stopping:
                claim.ending = Ending("hand back")
                self._ended.append(claim)
                continue
            run = None
            try:
                run = self._run_for(claim, tracing)
                self.running.add(run)
                self._start(self, run)
            except (Exception, SystemExit) as error:  # of the body's own class, or for want of a thread
                self.running.discard(run)
                claim.ending = self._ending(claim, error, False)
                self._ended.append(claim)

    def _log_trouble(self, reply: Settled) -> None:
        for place in reply.late:
            name, fields = self.name(self._ended[place].id)
            log.warning(
                "%s ended after its claim had lapsed, so another run may have started. This process could "
                "not renew it in time: a call kept the GIL, or the process was frozen or cut off from the server",
                name,
                extra=fields,
            )
        for taken in reply.taken_back:
            name, fields = self.name(taken.id)
            cause = "died, froze or lost touch with the server" if taken.has_crashed else "shut down"
            say, fate = (log.warning, "runs again") if taken.runs_again else (log.error, "does not run again")
            say("the worker of %s %s during the run, and it %s", name, cause, fate, extra=fields)
        if reply.rewound_by:
            log.warning(
                "the server's clock has been put back by %.0f s, and %s goes on from the new time",
                *(reply.rewound_by / MICRO, self.label),
            )
