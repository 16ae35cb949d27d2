"""A session's duties towards its locks: to start renewing each grant, and to leave nothing behind."""

from latchwork._core.checks import quoted
from latchwork._core.renewer import Renewable
from latchwork._core.runtime import Runtime
from latchwork._core.times import clock
from latchwork._locks import store
from latchwork._locks.grant import Grant
from latchwork._locks.mechanism import Farewell, Mechanism, give_back
from latchwork._locks.place import Place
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

    def keep(self, mechanism: Mechanism, id: bytes, token: int, sent_at: float, stale_before: int = 0) -> Grant | None:
        """Start renewing a grant. None if its reply took so long that the caller must ask again."""
        grant = Grant(self._session, mechanism, id, token, sent_at)
        if clock() >= (sent_at + grant.deadline) / 2:
            if stale_before < _STALE_GRANTS:
                return None
            raise Unavailable(f"the server's replies take too long for the ttl of {quoted(mechanism.name)}; raise it")
        if not self._session.renewer.add(grant):
            raise store.closed(mechanism.name)
        return grant

    async def abandon(self, runtime: Runtime, mechanism: Mechanism, id: bytes, cause: BaseException) -> None:
        """Undo an acquire, or finish a release, that `cause` has cut short.

        A grant that it was just keeping ends at its next renewal, which finds it gone.
        """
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
