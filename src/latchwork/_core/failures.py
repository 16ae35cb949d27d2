"""A failed run, as it is stored and as it is logged."""

import traceback


def describe(error: BaseException) -> str:
    """For the record on the server: the whole traceback."""
    return "".join(traceback.format_exception(error)).rstrip()


def outline(error: BaseException) -> str:
    """For the log: where it was raised, but not its text, which often quotes the body."""
    return "".join([type(error).__qualname__, "\n", *traceback.format_tb(error.__traceback__)]).rstrip()


def clip(text: str, limit: int) -> str:
    """Valid Unicode of about `limit` bytes at most, cut in the middle."""
    data = text.encode(errors="backslashreplace")
    if len(data) > limit:
        data = data[: limit // 2] + b"\n[...]\n" + data[-limit // 2 :]
    return data.decode(errors="ignore")
