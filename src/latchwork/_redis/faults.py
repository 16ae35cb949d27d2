"""Decides what a failure means: a transient fault, which is worth another try, or an error for the caller."""

from redis import exceptions

from latchwork._redis.target import Address
from latchwork.errors import ConfigError, LatchworkError, Unavailable

REDIS_ERRORS = (exceptions.RedisError, OSError)

_TRANSIENT = (
    exceptions.ConnectionError,
    exceptions.ReadOnlyError,
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    OSError,
)
_TRANSIENT_WORDS = ("BUSY", "NOREPLICAS", "UNBLOCKED", "replica instances", "non local key", "cluster is down")
_DENIED_WORDS = ("NOPERM", "ACL failure", "The user executing the script")


class Transient(Exception):
    """A fault that may be over at the next try. It reaches a caller as `Unavailable`."""


class TimedOut(Transient):
    """No reply came, and the request may still be on its way."""


class Unsent(Transient):
    """The time ran out before the request left, so any request is safe to repeat."""


class Replaced(Unsent):
    """The connection leads to another server than the layout describes, so the request was not sent."""


class Refused(Transient):
    """The server turned the request away, or could not be connected to. So this copy has had no effect."""


class Unconfirmed(Transient):
    """The primary has made the change, and a replica that must confirm it has not."""


def unsent(fault: Exception) -> Exception:
    """What a fault means for a request that was still waiting for its connection."""
    if isinstance(fault, TimedOut):
        return Unsent(*fault.args)
    return Refused(*fault.args) if type(fault) is Transient else fault


def diagnose_reply(reply: Exception, address: Address) -> Transient | LatchworkError:
    """For what came back in place of a script's reply: the server's error, or a fault that is already diagnosed."""
    fault = diagnose(reply, address)
    return Refused(*fault.args) if type(fault) is Transient and fault is not reply else fault


def diagnose(error: BaseException, address: Address) -> Transient | LatchworkError:
    if isinstance(error, (Transient, LatchworkError)):
        return error
    # "unknown command" goes on to quote the arguments, and these may be a password or a body.
    text = str(error).partition(", with args")[0].rstrip(".")
    if isinstance(error, (exceptions.AuthenticationError, exceptions.AuthenticationWrongNumberOfArgsError)):
        return ConfigError(f"{address} refused the user name or password (authentication failed: {text})")
    if isinstance(error, (exceptions.TimeoutError, TimeoutError)):
        return TimedOut(f"{address} did not answer in time")
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return ConfigError(f"the TLS certificate of {address} is not trusted; see ssl_ca_certs ({text})")
    if text.startswith("LATCHWORK "):
        return ConfigError(text.removeprefix("LATCHWORK ").rpartition(" script: ")[0] or text)
    if isinstance(error, _TRANSIENT) or any(word in text for word in _TRANSIENT_WORDS):
        return Transient(f"{address} is not available: {text}")
    if isinstance(error, exceptions.OutOfMemoryError):
        return Unavailable(
            f"{address} is out of memory and stored nothing; raise its maxmemory or let workers drain it"
        )
    if text.startswith("MISCONF"):
        return Unavailable(f"{address} refuses writes: {text}")
    if isinstance(error, exceptions.NoPermissionError) or any(word in text for word in _DENIED_WORDS):
        return ConfigError(f"the ACL of {address} does not allow what latchwork needs: {text}")
    if isinstance(error, exceptions.ClusterCrossSlotError):
        return ConfigError("on a Cluster this key cannot be used together with latchwork's own: they hash apart")
    if "DB index" in text or "SELECT" in text:
        return ConfigError(f"{address} does not have the URL's database number: {text}")
    if isinstance(error, exceptions.InvalidResponse):
        return ConfigError(f"{address} does not speak the Redis protocol; check the port, and redis:// or rediss://")
    if isinstance(error, exceptions.DataError):  # its text may quote the value
        return ConfigError("redis_options has a value of the wrong type")
    if text.startswith("user_script:"):  # Lua's own errors, unlike those of the commands that a script calls
        return LatchworkError(f"a script failed on {address}, through a bug in latchwork or damage to its keys: {text}")
    return ConfigError(f"{address} refused the request: {text}")
