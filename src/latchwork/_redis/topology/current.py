"""Keeps a recent `Layout`, surveying in the background while the client is in use and on the spot after a fault."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial

from latchwork._core.times import clock
from latchwork._redis.faults import Transient
from latchwork._redis.history import History
from latchwork._redis.local import LocalServer
from latchwork._redis.losses import Losses
from latchwork._redis.target import Address, Target
from latchwork._redis.topology.cluster import ClusterSurvey
from latchwork._redis.topology.inspector import Inspector
from latchwork._redis.topology.layout import Layout, Server
from latchwork._redis.topology.moves import Moves
from latchwork._redis.topology.replacements import Replacements
from latchwork._redis.topology.rule import Standing
from latchwork._redis.topology.sentinel import SentinelSurvey
from latchwork.errors import ConfigError, LatchworkError

# Seconds until a layout is refreshed in the background. At four times that, it is no longer used.
_REFRESH = {"single": 5, "sentinel": 1, "cluster": 2}
_REFRESH_UNSETTLED = 0.25
# Seconds for which a request is repeated while its server is away.
_PATIENCE = {"single": 3, "sentinel": 10, "cluster": 10}
# A server that nothing watches is not about to be replaced, as far as anyone can tell.
_UNWATCHED = Standing(failure_timeout=5, heard_ago=0)


class Topology:
    def __init__(
        self, target: Target, inspector: Inspector, replacements: Replacements, losses: Losses, timeout: float
    ) -> None:
        self.latest: Layout | None = None
        self.replacements = replacements
        self.moves = Moves(inspector)
        self._losses = losses
        self._target = target
        self._inspector = inspector
        self._timeout = timeout
        self._local = LocalServer(target.directory) if target.is_local else None
        self._sentinels = SentinelSurvey(target, target.service, inspector) if target.service else None
        self._survey: Callable[[], Layout] = self._sentinels or self._survey_seeds
        self._mutex = threading.RLock()
        self._outcome: Layout | Exception = Transient("the server has not been reached yet")
        self._surveyed_at = self._refresh_at = self._expires_at = 0.0
        self._is_settled = False
        self._closed = False

    @property
    def patience(self) -> float:
        if self._sentinels and self._sentinels.has_answered:
            return _PATIENCE["sentinel"]
        # A server that was never reached is more likely mistyped than failing over.
        return _PATIENCE[self.latest.kind] if self.latest else 0

    def recent(self) -> Layout | None:
        """The latest layout if it is recent enough to rely on. Never blocks."""
        now = clock()
        if now >= self._refresh_at:
            if now >= self._expires_at:
                return None
            self._refresh_at = self._expires_at
            self._inspector.threads.submit(self._refresh)
        return self.latest

    def doubt(self) -> None:
        """Have the next call start a survey: one that has just given up may have been sent to the wrong server."""
        self._refresh_at = 0

    def server_of(self, key: bytes) -> Address | None:
        owner = self.latest and self.latest.owner_of(key)
        return owner.address if owner else None

    def history_of(self, key: bytes, sent_at: float) -> History | None:
        """The history whose confirmed part is sure to have a change that has just been acknowledged."""
        owner = self.latest and self.latest.owner_of(key)
        return owner.history if owner and owner.history and owner.history.since <= sent_at else None

    def check_slot(self, layout: Layout, owner: Server, *keys: bytes) -> Layout:
        """Make sure that the keys' slots have not been left half moved. Returns the layout to go by."""
        if self.moves.check(layout, owner, keys):
            with self._mutex:  # so as not to share a survey that began before the suspicion
                layout = self.survey()
        for key in keys:
            self.moves.note_checked(owner, key)
        return layout

    def look(self) -> None:
        """Survey if a primary may have been replaced. Cheap enough to do several times a second, and never raises."""
        layout = self.latest
        # Only the Sentinels know that they have replaced a primary. In a Cluster, it stops taking writes.
        if layout and self._is_settled and not self._sentinels:
            servers = {server.address: server for server in layout.servers}
            probe = partial(self.replacements.refusal, layout)
            answers = self._inspector.each(lambda address: probe(servers[address]), servers)
            if not any(answers.values()):
                return
        self._refresh()

    def survey(self) -> Layout:
        """Look again. Callers that arrive during a survey share its outcome."""
        asked_at = clock()
        with self._mutex:
            if self._closed:
                raise Transient("the client is closed")
            if self._surveyed_at <= asked_at:
                try:
                    self._outcome = self._adopt(self._survey())
                except (Transient, LatchworkError) as error:
                    self._outcome, self._is_settled = error, False
                self._surveyed_at = clock()
                self._close_unused_connections()
            outcome = self._outcome
        if isinstance(outcome, Exception):
            raise type(outcome)(*outcome.args)
        return outcome

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            if self._sentinels:
                self._sentinels.pool.close()
            if self._local:
                self._local.close()

    def _adopt(self, layout: Layout) -> Layout:
        new_servers = self.replacements.observe(layout)
        self._losses.check(layout, new_servers, self.moves)
        self.latest, self._is_settled = layout, layout.is_settled and not new_servers
        lifetime = _REFRESH[layout.kind] if self._is_settled else _REFRESH_UNSETTLED
        self._refresh_at, self._expires_at = clock() + lifetime, clock() + 4 * lifetime
        self.replacements.announce()
        return layout

    def _close_unused_connections(self) -> None:
        self._inspector.pool.trim()
        if self._sentinels:
            self._sentinels.pool.trim()

    def _refresh(self) -> None:
        with contextlib.suppress(Transient, LatchworkError):
            self.survey()

    def _survey_seeds(self) -> Layout:
        seeds = (Address(self._local.start()),) if self._local else self._target.seeds
        answers = self._inspector.each(partial(self._inspector.info, timeout=self._timeout), seeds, enough=1)
        address, info = min(answers.items(), key=lambda answer: _rank(answer[1]))
        if isinstance(info, Exception):
            raise info
        if info.fields.get("cluster_enabled") == "1":
            self._survey = ClusterSurvey([address, *seeds], self._inspector, self.moves, tls=self._target.tls)
            return self._survey()
        if "sentinel_masters" in info.fields:
            raise ConfigError(f"{address} is a Sentinel; use a URL like redis+sentinel://{address}/SERVICE/0")
        if len(seeds) > 1:
            raise ConfigError(f"the URL names several hosts, but {address} is not a node of a Cluster")
        server = self._inspector.primary(address, info, _UNWATCHED)
        return Layout("single", [server], is_settled=not server.excused)


def _rank(answer: object) -> tuple[bool, bool]:
    """An answer comes first, then an error that names what is wrong, and then a server's absence."""
    return isinstance(answer, Exception), isinstance(answer, Transient)
