"""Turns a URL and connection options into the place to connect to. No error here quotes the URL: it has passwords."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import redis
from redis.connection import AbstractConnection, parse_url

from latchwork.errors import ConfigError

_FORMS = "redis://host:6379/0, rediss://..., unix:///path, redis+sentinel://h1,h2/service/0, local or local:DIR"
# latchwork's promises rest on its own choice of these.
_OURS = {"connection_class", "decode_responses", "health_check_interval", "protocol"}
_OURS |= {"retry", "retry_on_error", "retry_on_timeout"}
_EXTRA = {"max_connections", "sentinel_password", "sentinel_username", "ssl"}


class Address(NamedTuple):
    """A TCP endpoint, or with port 0 the path of a unix socket."""

    host: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host


@dataclass(frozen=True)
class Target:
    seeds: tuple[Address, ...] = ()
    tls: bool = False
    service: str | None = None
    """The name under which the Sentinels at `seeds` know the primary."""
    is_local: bool = False
    directory: Path | None = None
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)


def resolve(url: str | None, redis_options: Mapping[str, Any]) -> Target:
    url = (os.environ.get("LATCHWORK_URL", "") if url is None else url).strip()
    if not url:
        raise ConfigError(f"no server is set: pass a URL to the client, or set LATCHWORK_URL ({_FORMS})")
    scheme, _, rest = url.partition(":")
    scheme = scheme.lower()
    if scheme == "local":
        return Target(is_local=True, directory=Path(rest.strip()) if rest.strip() else None)
    if scheme not in ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel") or not rest.startswith("//"):
        raise ConfigError(f"the server's URL has none of the known forms: {_FORMS}")
    try:
        seeds, service, options = _split(scheme, rest)
    except ValueError:
        raise ConfigError(
            f"the server's URL has a bad host, port, service, database number or option. The forms are {_FORMS}; "
            "special characters in a password must be percent-encoded"
        ) from None
    options = {key: value for key, value in {**options, **redis_options}.items() if key not in _OURS}
    tls = bool(options.pop("ssl", False)) or scheme.startswith("rediss")
    _check_options(options, unix=scheme == "unix", tls=tls)
    return Target(seeds, tls, service, options=options)


def _split(scheme: str, rest: str) -> tuple[tuple[Address, ...], str | None, dict[str, Any]]:
    if scheme == "unix":
        options: dict[str, Any] = parse_url(f"unix:{rest}")  # type: ignore[no-untyped-call]
        if "path" not in options:
            raise ValueError
        return (Address(options.pop("path")),), None, options

    # redis-py reads one host and no service, and takes a database that is not a number for 0.
    parts = urlsplit(rest.replace("[", "%5B").replace("]", "%5D"))
    credentials, at, hosts = parts.netloc.rpartition("@")
    path = [unquote(part) for part in parts.path.split("/") if part]
    sentinel = scheme.endswith("+sentinel")
    if len(path) - sentinel not in (0, 1):
        raise ValueError
    service = path.pop(0) if sentinel else None
    options = parse_url(f"redis://{credentials}{at}host/{int(path[0]) if path else ''}?{parts.query}")  # type: ignore[no-untyped-call]
    del options["host"]
    seeds = []
    for host in hosts.split(","):
        seed = urlsplit("//" + unquote(host).strip())
        if seed.port == 0:
            raise ValueError
        seeds.append(Address(seed.hostname or "localhost", seed.port or (26379 if sentinel else 6379)))
    return tuple(seeds), service, options


def _check_options(options: Mapping[str, Any], *, unix: bool, tls: bool) -> None:
    kinds: list[type] = [AbstractConnection]
    if not unix:
        kinds += [redis.Connection, redis.SSLConnection] if tls else [redis.Connection]
    known = {name for kind in kinds for name in inspect.signature(kind).parameters} - {"host", "port", "kwargs"}
    if unknown := sorted(options.keys() - known - _EXTRA):
        hint = "; TLS settings need a rediss:// URL" if unknown[0].startswith("ssl_") and not tls else ""
        raise ConfigError(f"{unknown[0]!r} is not a redis-py connection setting that applies to this URL{hint}")
