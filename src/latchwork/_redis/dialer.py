"""Makes redis-py connections that do nothing behind our back: no retries, no decoding, and one protocol."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, cast

import hiredis
import redis
import redis.asyncio

from latchwork._redis.target import Address
from latchwork.errors import ConfigError

WAIT_MS = 1000

# Bytes only: with an int, hiredis can crash when a signal handler raises.
pack = cast(Callable[[tuple[bytes, ...]], bytes], hiredis.pack_command)


def pack_wait(replicas: int) -> bytes:
    return pack((b"WAIT", b"%d" % replicas, b"%d" % WAIT_MS))


class Dialer:
    def __init__(self, options: Mapping[str, Any], *, tls: bool) -> None:
        self._tls = tls
        self._options = {key: value for key, value in options.items() if not key.startswith("sentinel_")}
        if "ssl_certfile" in options:  # redis-py 6 would leave out, under asyncio, one that holds its own key
            self._options.setdefault("ssl_keyfile", options["ssl_certfile"])
        self.timeout: float = self._options.pop("socket_timeout", None) or 5
        self.connect_timeout: float = self._options.pop("socket_connect_timeout", None) or min(2, self.timeout)
        self.max_connections: int = self._options.pop("max_connections", None) or 64

    def blocking(self, address: Address) -> redis.Connection:
        connection: redis.Connection = self._make(redis, address, self.timeout)
        return connection

    def asynchronous(self, address: Address) -> redis.asyncio.Connection:
        # With a socket timeout, redis-py can swallow a cancellation. The caller keeps its own deadline.
        connection: redis.asyncio.Connection = self._make(redis.asyncio, address, None)
        return connection

    def _make(self, module: ModuleType, address: Address, timeout: float | None) -> Any:
        options = dict(self._options, protocol=2, socket_timeout=timeout, socket_connect_timeout=self.connect_timeout)
        try:
            if not address.port:
                return module.UnixDomainSocketConnection(path=address.host, **options)
            kind = module.SSLConnection if self._tls else module.Connection
            return kind(host=address.host, port=address.port, **options)
        except (redis.RedisError, TypeError, ValueError) as error:
            raise ConfigError(f"redis-py does not accept the connection settings: {error}") from None
