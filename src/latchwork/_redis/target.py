"""Turns a URL and connection options into the place to connect to. No error here quotes the URL: it has passwords."""

import inspect
import ipaddress
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlencode, urlsplit

import redis
from redis.connection import AbstractConnection, parse_url, to_bool

from latchwork.errors import ConfigError

_FORMS = "redis://host:6379/0, rediss://..., unix:///path, redis+sentinel://h1,h2/service/0, local or local:DIR"
# latchwork's promises rest on its own choice of these.
_OURS = {"connection_class", "decode_responses", "health_check_interval", "protocol"}
_OURS |= {"retry", "retry_on_error", "retry_on_timeout"}
_EXTRA = {"max_connections", "sentinel_password", "sentinel_username", "ssl"}
_POSITIVE = {"max_connections", "socket_connect_timeout", "socket_timeout"}
_FILES = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}
_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")


class Address(NamedTuple):
    """A TCP endpoint, or with port 0 the path of a unix socket."""

    host: str
    port: int = 0

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Target:
    seeds: tuple[Address, ...] = ()
    tls: bool = False
    service: str | None = None
    """The name under which the Sentinels at `seeds` know the primary."""
    is_local: bool = False
    directory: Path | None = None
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """For the `Dialer`: redis-py's connection settings, and under TLS the URL's host names as `url_names`."""


def is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def resolve(url: str | None, redis_options: Mapping[str, Any]) -> Target:
    url = (os.environ.get("LATCHWORK_URL", "") if url is None else url).lstrip("\ufeff").strip()
    if url[:1] in ("'", '"') and url.endswith(url[0]):  # Docker keeps the quotes of an environment file
        url = url[1:-1]
    if not url:
        raise ConfigError(f"no server is set: pass a URL to the client, or set LATCHWORK_URL ({_FORMS})")
    scheme, _, rest = url.partition(":")
    scheme = scheme.strip().lower().replace("valkey", "redis").replace("redis+socket", "unix")
    if scheme == "local":
        directory = rest.strip().removeprefix("//")
        return Target(is_local=True, directory=Path(directory) if directory else None)
    if scheme not in _SCHEMES or not rest.startswith("//"):
        raise ConfigError(f"the server's URL has none of the known forms: {_FORMS}")
    with suppress(ValueError):  # not even kept as the context: it may quote a password
        return _target(scheme, rest.removeprefix("//"), redis_options)
    raise ConfigError(
        f"the server's URL has a bad host, port, service, database number or option. The forms are {_FORMS}"
    )


def _target(scheme: str, rest: str, redis_options: Mapping[str, Any]) -> Target:
    unix, sentinel = scheme == "unix", scheme.endswith("+sentinel")
    options, rest = _credentials(rest, unix=unix)
    place, _, query = rest.partition("?")
    service = None
    if unix:
        seeds: tuple[Address, ...] = (Address(unquote(place)),)
        if not place:
            raise ValueError
    else:
        # redis-py reads one host and no service, and takes a database that is not a number for 0.
        hosts, *path = [unquote(part).strip() for part in place.rstrip("/").split("/")]
        if len(path) - sentinel not in (0, 1):
            raise ValueError
        # No host at all means localhost, but a stray separator must not add that to a list.
        listed = [host for host in re.split("[,;]", hosts) if host.strip()] or [""]
        seeds = tuple(_address(host, 26379 if sentinel else 6379) for host in listed)
        service = path.pop(0) if sentinel else None
        options["db"] = int(path[0]) if path else 0
    # Celery's URLs for a socket have the database as virtual_host.
    query = urlencode([(name.strip().lower().replace("virtual_host", "db"), value) for name, value in parse_qsl(query)])
    options |= parse_url(f"redis://?{query}")  # type: ignore[no-untyped-call]
    # None is how settings files say "not set". Only ssl_cert_reqs gives it a meaning.
    options |= {key: value for key, value in redis_options.items() if value is not None or key == "ssl_cert_reqs"}
    options = {key: value for key, value in options.items() if key not in _OURS}
    tls = bool(to_bool(options.pop("ssl", None))) or scheme.startswith("rediss")  # type: ignore[no-untyped-call]
    _check_options(options, unix=unix, tls=tls)
    if isinstance(required := options.get("ssl_cert_reqs"), str):  # as Celery has it: CERT_REQUIRED
        options["ssl_cert_reqs"] = required.strip().lower().removeprefix("ssl.").removeprefix("cert_")
    if tls:
        options["url_names"] = list(dict.fromkeys(seed.host for seed in seeds if not is_ip(seed.host)))
    return Target(seeds, tls, service, options=options)


def _credentials(rest: str, *, unix: bool) -> tuple[dict[str, Any], str]:
    """Take the user and password off the front. People paste passwords as they are, with any of `/?#@` in them."""
    names = "|".join(_known(unix=False, tls=True))
    before_options = re.split(rf"[?&](?:{names})=", rest, maxsplit=1, flags=re.IGNORECASE)[0]
    end = before_options.rfind("@/" if unix else "@")
    if end < 0 or (unix and rest.startswith("/")):
        return {}, rest
    given = zip(("username", "password"), rest[:end].partition(":")[::2], strict=True)
    return {key: unquote_to_bytes(value) for key, value in given if value}, rest[end + 1 :]


def _address(text: str, default_port: int) -> Address:
    parts = urlsplit("//" + text.strip())
    host = parts.hostname or "localhost"
    if parts.port == 0 or parts.fragment or not host.encode("idna") or " " in host:
        raise ValueError
    return Address(host, parts.port or default_port)


def _known(*, unix: bool, tls: bool) -> set[str]:
    kinds: list[type] = [AbstractConnection]
    if not unix:
        kinds += [redis.Connection, redis.SSLConnection] if tls else [redis.Connection]
    return {name for kind in kinds for name in inspect.signature(kind).parameters} - {"host", "port", "kwargs"} | _EXTRA


def _check_options(options: Mapping[str, Any], *, unix: bool, tls: bool) -> None:
    if unknown := sorted(map(str, options.keys() - _known(unix=unix, tls=tls))):
        hint = "; TLS settings need a rediss:// URL" if unknown[0].startswith("ssl_") and not tls else ""
        raise ConfigError(f"{unknown[0]!r} is not a redis-py connection setting that applies to this URL{hint}")
    for key in options.keys() & _POSITIVE:
        if not isinstance(options[key], (int, float)) or not 0 < options[key] < 1e9:
            raise ConfigError(f"{key} must be a positive number, not {options[key]!r}")
    if provider := options.get("credential_provider"):
        inherited = redis.CredentialProvider.get_credentials
        if not hasattr(provider, "get_credentials") or getattr(type(provider), "get_credentials", None) is inherited:
            raise ConfigError("the credential_provider needs a get_credentials(), which async clients call too")
    for key in options.keys() & _FILES:
        if not os.access(str(options[key]), os.R_OK):
            raise ConfigError(f"{key} must be the path of a file that this user can read")
