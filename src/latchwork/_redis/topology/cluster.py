"""Surveys a Cluster."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from latchwork._redis.faults import Passing, diagnose
from latchwork._redis.target import Address
from latchwork._redis.topology.inspector import Inspector, fields
from latchwork._redis.topology.layout import Layout, Server

_TIMEOUT = 1
_QUESTIONS = [["CLUSTER", "SHARDS"], ["CLUSTER", "SLOTS"]]

_Node: TypeAlias = dict[str, Any]
_Ranges: TypeAlias = dict[str, list[tuple[int, int]]]


class ClusterSurvey:
    def __init__(self, seeds: Sequence[Address], inspector: Inspector, *, tls: bool) -> None:
        self._seeds = seeds
        self._nodes = list(seeds)
        self._inspector = inspector
        self._ports = ("tls-port", "port") if tls else ("port", "tls-port")

    def __call__(self) -> Layout:
        asked, shards, ranges = self._map()
        locate = partial(self._address, asked)
        primaries = {locate(node): (shard, node) for shard in shards if (node := _primary(shard, ranges))}
        reachable = [address for address, (_, node) in primaries.items() if _is_up(node)]
        infos = self._inspector.each(partial(self._inspector.info, timeout=_TIMEOUT), reachable)

        servers = []
        slots: list[Server | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        # A dead primary comes back as a replica.
        is_settled = all(_is_up(node) for shard in shards for node in shard)
        for address, (shard, primary) in primaries.items():
            info = infos.get(address, {})
            if isinstance(info, Exception) and not isinstance(info, Passing):
                raise info
            # One shard's trouble must not stop the others. Its own callers find out for themselves.
            if isinstance(info, Exception) or info.get("role") == "slave":
                info = {}
            replicas = [node for node in shard if node["role"] == "replica"]
            # "fail" is the majority's verdict, and "loading" a replica that has never synced.
            promotable = sum(node["health"] == "online" for node in replicas)
            down = [Address(node["ip"], locate(node).port) for node in replicas if not _is_up(node)]
            servers.append(server := self._inspector.primary(address, info, promotable, down))
            is_settled &= server.replicas >= len(replicas)
            for first, last in ranges.get(primary["id"], ()):
                slots[first : last + 1] = [server] * (last + 1 - first)

        # Start with another node next time: this one may be cut off from the rest, and never learn of a failover.
        nodes = [locate(node) for shard in shards for node in shard if _is_up(node)]
        known = [node for node in dict.fromkeys([*self._nodes, *nodes]) if node in nodes and node != asked]
        self._nodes = list(dict.fromkeys([*known, asked, *self._seeds]))
        return Layout("cluster", servers, slots, is_settled)

    def _map(self) -> tuple[Address, list[list[_Node]], _Ranges]:
        """The node that answered, its shards, and the slots of each primary. SHARDS does not say who has those."""
        fault: Exception = Passing("no node of the Cluster is known")
        for address in list(self._nodes):
            try:
                shards, slots = self._inspector.pool.ask(address, _QUESTIONS, _TIMEOUT)
                for reply in shards, slots:
                    if isinstance(reply, redis.ResponseError):
                        raise diagnose(reply, address)
                if not slots:  # it has been taken out of the Cluster, or has yet to join
                    raise Passing(f"{address} knows of no node that serves a slot of the Cluster")
            except Passing as error:
                fault = error
                self._nodes.append(self._nodes.pop(0))
                continue
            ranges: _Ranges = {}
            for first, last, (_, _, owner, *_), *_ in slots:
                ranges.setdefault(owner.decode(), []).append((first, last))
            return address, [list(map(fields, fields(shard)["nodes"])) for shard in shards], ranges
        raise fault

    def _address(self, asked: Address, node: _Node) -> Address:
        host = node["endpoint"] if node["endpoint"] not in (None, "", "?") else asked.host
        return Address(host, next((node[port] for port in self._ports if port in node), asked.port))


def _is_up(node: _Node) -> bool:
    return not node["health"].startswith("fail")


def _primary(shard: list[_Node], ranges: _Ranges) -> _Node | None:
    # After a failover, a shard goes on listing its old primary beside the new one.
    primaries = [node for node in shard if node["role"] == "master"]
    return max(primaries, key=lambda node: (node["id"] in ranges, _is_up(node)), default=None)
