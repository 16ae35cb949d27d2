"""What only the call stack can say about a block that is not a plain `with` statement in an ordinary function.

A generator can be suspended with a block open, and its thread go on to another job of a pool, which must not pass for
the holder. And a wrapper calls `__exit__` on a shared lock without saying which block is ending.

No frame is kept, only its id: it would keep its variables alive, and with them a generator that has been dropped.
"""

from dis import opname
from inspect import CO_GENERATOR
from sys import _getframe
from types import CodeType, FrameType
from typing import TypeAlias

Scope: TypeAlias = dict[tuple[int, CodeType], int | None]
"""The frames inside which a block counts. For one with a `for` loop, also where that loop asks for its next item."""

Marks: TypeAlias = frozenset[object]
NO_MARKS: Marks = frozenset()

# These enter and leave blocks on behalf of their callers.
_STACKING = ("enter_context", "enter_async_context")
_FORWARDING = frozenset(("__enter__", "__exit__", "__aenter__", "__aexit__", "__next__", "close", "aclose", *_STACKING))


def scope(opener: FrameType | None) -> Scope | None:
    """Where a block that this frame opens counts as the thread's own. None is everywhere.

    A generator's block counts inside the generator, and in the `with` statement or `for` loop that runs it.
    """
    _, frame = _past_forwarders(opener)
    found: Scope = {}
    while frame and frame.f_code.co_flags & CO_GENERATOR:
        found[id(frame), frame.f_code] = None
        forwarders, frame = _past_forwarders(frame.f_back)
        if not frame or any(one.f_code.co_name in _STACKING for one in forwarders):
            continue
        if not _is_at_with_or_for(frame):
            return found
        done = _instructions_so_far(frame)
        if opname[done[-1]] == "FOR_ITER" and not frame.f_code.co_flags & CO_GENERATOR:
            return {**found, (id(frame), frame.f_code): len(done)}
    # `function(*args)` is how a pool runs a job. If the job was the entry itself, the block is nobody's.
    return found if not frame or opname[_instructions_so_far(frame)[-1]] == "CALL_FUNCTION_EX" else None


def is_inside(scope: Scope | None) -> bool:
    """Whether the caller is."""
    if scope is None:
        return True
    frame: FrameType | None = _getframe()
    while frame:
        place = id(frame), frame.f_code
        # A loop that is asking for an item may be a later call's, whose frame has been given the same id.
        if place in scope and scope[place] != len(_instructions_so_far(frame)):
            return True
        frame = frame.f_back
    return False


def marks(caller: FrameType | None) -> Marks:
    """What a block's entry and its exit have in common: the wrapper objects, and the frames that use them."""
    forwarders, user = _past_forwarders(caller)
    callers = [*forwarders, user] if user else forwarders
    wrappers = {id(frame.f_locals.get("self")) for frame in callers if frame.f_code.co_varnames[:1] == ("self",)}
    return frozenset([*wrappers, *((id(frame), frame.f_code) for frame in callers)])


def _past_forwarders(frame: FrameType | None) -> tuple[list[FrameType], FrameType | None]:
    forwarders = []
    while frame and frame.f_code.co_name in _FORWARDING and not _is_at_with_or_for(frame):
        forwarders.append(frame)
        frame = frame.f_back
    return forwarders, frame


def _is_at_with_or_for(frame: FrameType) -> bool:
    """Whether it is entering a `with` statement, or asking for an item in a `for` loop or a `yield from`."""
    before, current = (opname[code] for code in _instructions_so_far(frame)[-2:])
    if current == "SEND":  # which also serves `await`
        return bool(frame.f_code.co_flags & CO_GENERATOR)
    # From Python 3.14 on, `with` is an ordinary call of a method that LOAD_SPECIAL has found.
    return current in ("BEFORE_WITH", "FOR_ITER") or before == "LOAD_SPECIAL"


def _instructions_so_far(frame: FrameType) -> bytes:
    """The opcodes of a frame's code, up to the one that it is running. Zeros are room for the interpreter's caches."""
    return frame.f_code.co_code[: frame.f_lasti + 1 : 2].rstrip(b"\0")
