"""Requests to checked arguments, and results and errors to JSON."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from latchwork import DuplicateMessage, Unavailable

REQUEST_LIMIT = (4096 + 64) * 1024  # the largest body that a queue takes, and its options
_TYPE_WORDS = {"int": "a whole number", "float": "a number", "str": "text", "bool": "true or false"}


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    """Names travel in the query or the body, never in the path, where browsers and proxies rewrite `..` and `%2F`."""


class Named(Arguments):
    name: str


class OneMessage(Arguments):
    queue: str
    id: str | int


class Counted(msgspec.Struct):
    count: int


_A = TypeVar("_A", bound=Arguments)


async def arguments(request: Request, kind: type[_A]) -> _A:
    if request.method != "POST":
        return msgspec.convert(dict(request.query_params), kind, strict=False)
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send JSON, with Content-Type: application/json")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > REQUEST_LIMIT:
            raise HTTPException(413, f"a request may have {REQUEST_LIMIT:,} bytes at most")
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except UnicodeDecodeError:
        raise ValueError("the request is not valid UTF-8") from None


def body_and_options(given: Any) -> tuple[msgspec.Raw, dict[str, Any]]:
    """Of a request that stores a body in a queue. That is checked but not decoded: a float would round it."""
    options = msgspec.structs.asdict(given)
    del options["queue"]
    body = options.pop("body")
    msgspec.json.decode(body)
    return msgspec.Raw(msgspec.json.format(body, indent=-1)), options


def plain(error: Exception) -> str:
    """Without msgspec's notation for types and places."""
    if field := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", str(error), re.DOTALL):
        return f"{field[2]} is missing" if field[1] == "missing required" else f"this request takes no {field[2]!r}"
    text, _, place = str(error).partition(" - at `$.")
    if not place:
        return text
    for name, word in _TYPE_WORDS.items():
        text = re.sub(rf"`{name}( \| null)?`", word, text)
    return f"{place.rstrip('`')} is not valid: {text[0].lower()}{text[1:]}"


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


async def refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return reply({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, DuplicateMessage):  # its own text advises a Python option
        return reply({"error": "this id is in use; choose another, or cancel the message that has it"}, 409)
    return reply({"error": str(error)}, 503 if isinstance(error, Unavailable) else 502)
