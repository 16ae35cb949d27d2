"""The only module that uses redis-py's private names, for what it offers no public way to do."""

import asyncio
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, cast

import redis
import redis.asyncio
from redis.asyncio.connection import AbstractConnection

_NAME_MISMATCH = (62, 64)  # OpenSSL's codes for a host name and for an IP address


def socket_of(connection: redis.Connection) -> socket.socket:
    """The socket of an open connection: to wait on several at once, or to change the timeout."""
    return cast(socket.socket, cast(Any, connection)._sock)


def transport_of(connection: AbstractConnection) -> asyncio.WriteTransport:
    """The transport of an open asyncio connection, to read and write without redis-py's layers."""
    return cast(asyncio.StreamWriter, connection._writer).transport


def abort(connection: AbstractConnection) -> None:
    """Close an asyncio connection's socket at once, even if its greeting was cut short.

    redis-py closes politely, which waits for a frozen server to take what is buffered, or to end TLS.
    """
    if transport := cast(_Abortable, connection).last_transport:
        with suppress(AttributeError):  # how Python 3.11 answers for a TLS connection that has ended
            transport.abort()
    connection._close()  # type: ignore[no-untyped-call]


class _Abortable(AbstractConnection):
    last_transport: asyncio.WriteTransport | None = None

    async def _connect(self) -> None:
        await super()._connect()  # type: ignore[no-untyped-call, safe-super]
        self.last_transport = transport_of(self)


class _CertificateNames:
    """Accepts a certificate for any of several names, where redis-py accepts only the host that it dials.

    OpenSSL checks one name in a handshake, so each name gets a handshake of its own until one fits.
    """

    def __init__(self, *, names: list[str], **options: Any) -> None:
        super().__init__(**options)
        self._names = names
        self._name = names[0]

    @contextmanager
    def _expecting(self, name: str) -> Iterator[None]:
        self._name = name
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise (_WrongName(*error.args) if error.verify_code in _NAME_MISMATCH else error) from None
        # The server's other connections share this list, and so try the right name first.
        self._names[:] = sorted(self._names, key=lambda other: other != name)


class _WrongName(ssl.SSLCertVerificationError):
    pass


class TlsConnection(_CertificateNames, redis.SSLConnection):
    def _connect(self) -> Any:
        *names, last = self._names
        for name in names:
            with suppress(_WrongName), self._expecting(name):
                return super()._connect()  # type: ignore[no-untyped-call]
        with self._expecting(last):
            return super()._connect()  # type: ignore[no-untyped-call]

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> Any:
        host, self.host = self.host, self._name
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = host


class AsyncTlsConnection(_CertificateNames, _Abortable, redis.asyncio.SSLConnection):
    async def _connect(self) -> None:
        *names, last = self._names
        for name in names:
            with suppress(_WrongName), self._expecting(name):
                return await super()._connect()
        with self._expecting(last):
            return await super()._connect()

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._name}


class AsyncTcpConnection(_Abortable, redis.asyncio.Connection):
    pass


class AsyncUnixConnection(_Abortable, redis.asyncio.UnixDomainSocketConnection):
    pass
