"""Who may read and change, and what a browser may do with the answers."""

import inspect
import os
import re
import secrets
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from latchwork import ConfigError

Authorize: TypeAlias = Callable[[Request], bool | Awaitable[bool]]

_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="latchwork"'}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def configured_token() -> str | None:
    return os.environ.get("LATCHWORK_WEB_TOKEN", "").strip() or None


class Guard:
    def __init__(self, token: str | None, authorize: Authorize | None, read_only: bool) -> None:
        if authorize is not None and not callable(authorize):
            raise TypeError(f"authorize must be a function of the request, not {type(authorize).__name__}")
        if token is None and authorize is None and (token := configured_token()) is None:
            raise ConfigError("the dashboard is never open to all: pass token or authorize, or set LATCHWORK_WEB_TOKEN")
        if token is not None and not re.fullmatch(r"[ -~]+", token := token.strip()):
            raise ConfigError("the dashboard's token must be printable ASCII, and not empty")
        self._token = token
        self._authorize = authorize
        self._read_only = read_only

    async def admit(self, request: Request) -> None:
        if _is_foreign(request):
            raise HTTPException(403, "requests from another origin are refused")
        if not (self._has_token(request) or await self._is_authorized(request)):
            if self._token is None:
                raise HTTPException(403, "the application does not allow you here; sign in to it first")
            raise HTTPException(401, "send the token, as Authorization: Bearer TOKEN", _CHALLENGE)
        if self._read_only and request.method == "POST":
            raise HTTPException(403, "this dashboard is read-only")

    def _has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if self._token is None or scheme.lower() != "bearer":
            return False
        return secrets.compare_digest(given.strip().encode(), self._token.encode())

    async def _is_authorized(self, request: Request) -> bool:
        if self._authorize is None:
            return False
        verdict = await run_in_threadpool(self._authorize, request)
        # Only True admits: a redirect to a login page, returned by mistake, is truthy too.
        return (await verdict if inspect.isawaitable(verdict) else verdict) is True


def _is_foreign(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):  # the browser's own word, which holds behind any proxy
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers.get("host", "?").lower()


def with_security_headers(app: ASGIApp) -> ASGIApp:
    async def secured(scope: Scope, receive: Receive, send: Send) -> None:
        async def stamp(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await app(scope, receive, stamp)

    return secured
