"""Bodies to JSON and back. What arrives is what was sent, or the body is refused.

`send` measures a body (`limits`), writes it (`values`), reads it back as a worker would (`readers`), and compares the
copy with the original (`comparing`). What JSON cannot say travels beside it (`notes`). A body whose classes show that
it can only come back the same is spared the copy (`exact`).
"""

from latchwork._messages.codec.core import Codec, codec
from latchwork._messages.codec.limits import BODY_LIMIT

__all__ = ["BODY_LIMIT", "Codec", "codec"]
