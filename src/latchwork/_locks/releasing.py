"""A release that its caller could not see through. The renewer repeats it until it lands or no longer matters."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from latchwork._core.renewer import Renewable
from latchwork._core.runtime import Runtime
from latchwork._core.script import Call
from latchwork._core.times import clock
from latchwork._locks import store
from latchwork._locks.options import Options
from latchwork._redis.session import Session
from latchwork.errors import LatchworkError

_TIMEOUT = 2
_MOMENT = 0.5


class PendingRelease(Renewable):
    __slots__ = ("_call", "_session", "_when_done", "verdict")

    def __init__(self, session: Session, call: Call, options: Options) -> None:
        super().__init__(self.try_once, call.keys[0], due=0, deadline=clock() + max(_TIMEOUT, options.ttl))
        self._session = session
        self._call = call
        self.verdict: bytes | None = None
        self._when_done: Callable[[], None] = lambda: None

    def start(self) -> Self:
        if not self._session.renewer.add(self):  # the client was closed with the request in flight
            self.try_once([self])
        return self

    @staticmethod
    async def wait_for(runtime: Runtime, releases: Sequence["PendingRelease"]) -> None:
        """Give a server in reach a moment to forget us. Each answer earns the rest another."""
        done = runtime.signal()
        for release in releases:
            release._when_done = done.set
            while not (release.verdict or release._session.closed):
                if not await done.wait(_MOMENT):
                    return

    @staticmethod
    def try_once(releases: Sequence["PendingRelease"]) -> None:
        if not releases:
            return
        session = releases[0]._session
        with suppress(LatchworkError):
            verdicts = store.verdicts(session, [release._call for release in releases], _TIMEOUT)
            for release, verdict in zip(releases, verdicts, strict=True):
                if verdict:
                    session.renewer.remove(release)
                    release.verdict = verdict
                    release._when_done()
