"""What an operator wants to know about the servers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from latchwork._redis.calls import Caller


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """A primary that the client uses."""

    address: str
    topology: Literal["single", "sentinel", "cluster"]
    replicas: int
    """How many replicas must confirm each write at the moment."""
    info: Mapping[str, str] = field(repr=False)
    """The server's reply to INFO. Empty if it is out of reach, or does not allow INFO."""


async def servers(runtime: Caller) -> list[ServerInfo]:
    layout = await runtime.layout()
    return [ServerInfo(str(one.address), layout.kind, one.replicas, one.info) for one in layout.servers]
