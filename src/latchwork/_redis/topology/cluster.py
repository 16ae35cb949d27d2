"""Surveys a Cluster."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from latchwork._redis.faults import Passing, diagnose
from latchwork._redis.target import Address
from latchwork._redis.topology.inspector import Inspector, fields
from latchwork._redis.topology.layout import Layout, Server

_TIMEOUT = 1


class ClusterSurvey:
    def __init__(self, seeds: Sequence[Address], inspector: Inspector, *, tls: bool) -> None:
        self._seeds = seeds
        self._nodes = list(seeds)
        self._inspector = inspector
        self._ports = ("tls-port", "port") if tls else ("port", "tls-port")

    def __call__(self) -> Layout:
        asked, shards = self._shards()
        locate = partial(self._address, asked)
        primaries = {locate(node): (shard, node) for shard in shards if (node := _primary(shard))}
        reachable = [address for address, (_, node) in primaries.items() if _is_up(node)]
        infos = self._inspector.each(partial(self._inspector.info, timeout=_TIMEOUT), reachable)

        servers = []
        slots: list[Server | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        is_settled = True
        for address, (shard, _) in primaries.items():
            info = infos.get(address, {})
            if isinstance(info, Exception) and not isinstance(info, Passing):
                raise info
            # One shard's trouble must not stop the others. Its own callers find out for themselves.
            if isinstance(info, Exception) or info.get("role") == "slave":
                info = {}
            replicas = [node for node in shard["nodes"] if node["role"] == "replica"]
            # "fail" is the majority's verdict, and "loading" a replica that has never synced.
            promotable = sum(node["health"] == "online" for node in replicas)
            down = [Address(node["ip"], locate(node).port) for node in replicas if not _is_up(node)]
            servers.append(server := self._inspector.primary(address, info, promotable, down))
            is_settled &= server.replicas >= len(replicas)
            for first, last in zip(shard["slots"][::2], shard["slots"][1::2], strict=True):
                slots[int(first) : int(last) + 1] = [server] * (int(last) + 1 - int(first))
        if not servers:
            raise Passing(f"the Cluster at {asked} has no primary")

        # Start with another node next time: this one may be cut off from the rest, and never learn of a failover.
        nodes = [locate(node) for shard in shards for node in shard["nodes"] if _is_up(node)]
        known = [node for node in dict.fromkeys([*self._nodes, *nodes]) if node in nodes and node != asked]
        self._nodes = list(dict.fromkeys([*known, asked, *self._seeds]))
        return Layout("cluster", servers, slots, is_settled)

    def _shards(self) -> tuple[Address, list[dict[str, Any]]]:
        fault: Exception = Passing("no node of the Cluster is known")
        for address in list(self._nodes):
            try:
                (reply,) = self._inspector.pool.ask(address, [["CLUSTER", "SHARDS"]], _TIMEOUT)
                if isinstance(reply, redis.ResponseError):
                    raise diagnose(reply, address)
            except Passing as error:
                fault = error
                self._nodes.append(self._nodes.pop(0))
                continue
            return address, [{**shard, "nodes": list(map(fields, shard["nodes"]))} for shard in map(fields, reply)]
        raise fault

    def _address(self, asked: Address, node: dict[str, Any]) -> Address:
        host = node["endpoint"] if node["endpoint"] not in (None, "", "?") else asked.host
        return Address(host, next((node[port] for port in self._ports if port in node), asked.port))


def _is_up(node: dict[str, Any]) -> bool:
    return not node["health"].startswith("fail")


def _primary(shard: dict[str, Any]) -> dict[str, Any] | None:
    # After a failover, a shard goes on listing its dead primary beside the new one.
    return max((node for node in shard["nodes"] if node["role"] == "master"), key=_is_up, default=None)
