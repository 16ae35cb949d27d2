"""Parsing the server's replies, for both kinds of connection."""

import hiredis
import redis
from redis.connection import DefaultParser

CHUNK = 1 << 16
"""The most bytes that are read at once."""
INCOMPLETE = object()


def reply_reader() -> hiredis.Reader:
    """Its `gets` returns the server's errors as redis-py's exceptions, and `INCOMPLETE` if it needs more bytes."""
    return hiredis.Reader(redis.InvalidResponse, DefaultParser.parse_error, notEnoughData=INCOMPLETE)
