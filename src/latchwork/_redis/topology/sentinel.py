"""Surveys a primary that Sentinels watch."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import redis

from latchwork._core.checks import quoted
from latchwork._redis.dialer import Dialer
from latchwork._redis.faults import Passing
from latchwork._redis.pool import Pool
from latchwork._redis.target import Address, Target
from latchwork._redis.topology.inspector import Inspector, fields
from latchwork._redis.topology.layout import Layout
from latchwork.errors import ConfigError

_TIMEOUT = 1
_CREDENTIALS = {"db", "username", "password", "credential_provider"}


@dataclass(frozen=True)
class _View:
    """What one Sentinel believes."""

    primary: Address
    epoch: int
    is_failing_over: bool
    run_id: str
    peers: set[Address]
    replicas: set[Address]
    down: set[Address]
    unfit: set[Address]
    """Up, but not to be promoted, or still in their first sync."""


class SentinelSurvey:
    def __init__(self, target: Target, service: str, inspector: Inspector) -> None:
        options = {key: value for key, value in target.options.items() if key not in _CREDENTIALS}
        options.update(username=options.get("sentinel_username"), password=options.get("sentinel_password"))
        self.pool = Pool(Dialer(options, tls=target.tls))
        self._seeds = target.seeds
        self._peers: set[Address] = set()
        self._service = service
        self._inspector = inspector
        self._epoch = 0
        self.has_answered = False

    def __call__(self) -> Layout:
        views = self._views()
        self.has_answered = True
        newest = max(views, key=lambda view: view.epoch)
        majority = (max(len(view.peers) for view in views) + 1) // 2 + 1
        if newest.epoch < self._epoch and len(views) < majority:
            raise Passing("the only Sentinels in reach have missed a failover")
        self._epoch = newest.epoch
        current = [view for view in views if view.primary == newest.primary]

        def by_majority(verdicts: list[set[Address]]) -> set[Address]:
            votes = Counter(address for verdict in verdicts for address in verdict)
            return {address for address, count in votes.items() if count >= majority}

        known = {address for view in current for address in view.replicas}
        if any(view.is_failing_over for view in current):
            # Whatever is written now may be left behind, so nobody is excused.
            down = excused = set[Address]()
        else:
            down = by_majority([view.down for view in current])
            excused = by_majority([view.down | view.unfit for view in current])
        info = self._inspector.info(newest.primary, _TIMEOUT)
        server = self._inspector.primary(newest.primary, info, len(known - excused), down)
        return Layout("sentinel", [server], is_settled=bool(known) and not excused)

    def _views(self) -> list[_View]:
        answers = self._inspector.each(self._ask, dict.fromkeys([*self._seeds, *self._peers]))
        # One Sentinel may be known by two addresses, and has one vote.
        views = {view.run_id: view for view in answers.values() if isinstance(view, _View)}
        if not views:
            errors = [error for error in answers.values() if isinstance(error, Exception)]
            raise next((error for error in errors if not isinstance(error, Passing)), errors[0])
        # The URL need not name them all, but a verdict needs a majority of all.
        peers = {peer for view in views.values() for peer in view.peers}
        if len(views) <= (len(peers) + 1) // 2 and not peers <= answers.keys():
            self._peers |= peers
            return self._views()
        return list(views.values())

    def _ask(self, address: Address) -> _View:
        questions = [["SENTINEL", what, self._service] for what in ("MASTER", "REPLICAS", "SENTINELS")]
        questions += [["SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service], ["SENTINEL", "MYID"]]
        try:
            replies = self.pool.ask(address, questions, _TIMEOUT)
        except ConfigError as error:
            raise ConfigError(f"{error}. Sentinels take sentinel_username and sentinel_password") from None
        for reply in replies:
            if isinstance(reply, redis.ResponseError):
                reason = str(reply).partition(", with args")[0]
                raise ConfigError(f"{address} is no Sentinel of the service {quoted(self._service)}: {reason}")
        primary, replicas, peers, (host, port), run_id = replies
        primary, replicas = fields(primary), [fields(replica) for replica in replicas]
        # Having promoted a replica, the failover's leader goes on listing it as one until the others follow it.
        newest = Address(host.decode(), int(port))
        return _View(
            primary=newest,
            epoch=int(primary["config-epoch"]),
            is_failing_over="failover_in_progress" in primary["flags"] and _address(primary) == newest,
            run_id=run_id.decode(),
            peers={_address(fields(peer)) for peer in peers},
            replicas={_address(replica) for replica in replicas} - {newest},
            down={_address(replica) for replica in replicas if "s_down" in replica["flags"]},
            unfit={_address(replica) for replica in replicas if _is_unfit(replica)},
        )


def _address(entry: dict[str, Any]) -> Address:
    return Address(entry["ip"], int(entry["port"]))


def _is_unfit(replica: dict[str, Any]) -> bool:
    if replica["role-reported"] == "master":
        # A deposed primary that has yet to be told. One that has just been promoted still shows its old primary.
        return bool(replica["master-host"] == "?")
    link_down_ms = int(replica["master-link-down-time"])
    never_linked = link_down_ms < 0
    too_stale_to_promote = link_down_ms > 10 * int(replica["down-after-milliseconds"])
    return never_linked or too_stale_to_promote or replica["slave-priority"] == "0"
