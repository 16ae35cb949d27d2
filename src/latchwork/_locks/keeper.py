"""A session's duties towards its locks: to start renewing each grant, and to leave nothing behind."""

from latchwork._core.checks import quoted
from latchwork._core.renewer import Renewable
from latchwork._core.runtime import Runtime
from latchwork._core.times import clock
from latchwork._locks import store
from latchwork._locks.grant import Grant
from latchwork._locks.mechanism import Farewell, Mechanism, give_back
from latchwork._locks.waiting import Place
from latchwork._redis.session import Session
from latchwork.errors import ConfigError, Unavailable

_STALE_GRANTS = 5


class Keeper:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.who = store.who(session.host, session.pid)
        session.on_close.append(self._close)

    @staticmethod
    def patience(wait: float | None) -> float | None:
        """How long a first request may be repeated through an outage: not much beyond the caller's own limit."""
        return max(wait, 2) if wait else None

    def keep(self, grant: Grant, tries: int) -> bool:
        """Start renewing a grant. False if its reply took so long that the caller must ask again."""
        name = grant.mechanism.name
        if clock() >= (grant.since + grant.deadline) / 2:
            if tries < _STALE_GRANTS:
                return False
            raise Unavailable(f"the server's replies take too long for the ttl of {quoted(name)}; raise it")
        if not self._session.renewer.add(grant):
            raise Unavailable(f"the client was closed during the wait for {quoted(name)}")
        return True

    async def abandon(
        self, runtime: Runtime, mechanism: Mechanism, id: bytes, grant: Grant | None, cause: BaseException
    ) -> None:
        """Undo an acquire that `cause` has cut short, wherever it had got to."""
        if grant:
            grant.end()
        if isinstance(cause, (ConfigError, ValueError)):  # refused, so nothing was stored
            return
        farewell = Farewell(self._session, mechanism, id)
        if isinstance(cause, (GeneratorExit, Unavailable)):  # we may not wait, or it would be in vain
            farewell.start()
        else:
            await farewell.see_off(runtime)

    def _close(self, left: set[Renewable]) -> None:
        farewells = [item for item in left if isinstance(item, Farewell)]
        for item in left:
            if isinstance(item, Grant):
                item.lose("the client was closed")
            if isinstance(item, (Grant, Place)):
                farewells.append(Farewell(self._session, item.mechanism, item.id))
        give_back(farewells)
