"""Fixed limits on what callers may send. Those that can be changed are in `settings`."""

import reprlib

from .errors import LimitExceededError

MAX_NESTING = 100  # pydantic's JSON parser stops at 200, and records wrap a value in a few more levels
MAX_DIGITS = 4_000  # per integer; Python and pydantic refuse to parse more than 4,300
MAX_ID = 1_000  # run ids, tokens, event names, dedupe ids, entity keys
MAX_NAME = 200  # step, workflow and queue names, get_event keys
MAX_TAGS = 50
MAX_TAG = 200
MAX_PARTITIONS = 256
MAX_MATCH_KEYS = 16
MAX_PRIORITY = 100
MAX_STREAMS_PER_STEP = 100
MAX_UNSENT_BYTES = 16 * 2**20  # of one attempt's chunks


def check_text(value: object, what: str, limit: int) -> str:
    """Give back `value` as a plain `str` if it is valid Unicode of 1 to `limit` characters."""
    if type(value) is not str:
        if not isinstance(value, str):
            raise TypeError(f"{what} must be text, not {type(value).__name__}. Convert it with str(...).")
        # A member of `class Kind(str, Enum)` would otherwise go into a key as "Kind.A".
        value = str.__str__(value)
    if not value:
        raise ValueError(f"{what} must not be empty.")
    if len(value) > limit:
        raise LimitExceededError(
            f"{what} {reprlib.repr(value)} has {len(value):,} characters; the limit is {limit:,}. "
            "Shorten it, or use a hash of it."
        )
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError(
                f"{what} {reprlib.repr(value)} holds a lone surrogate, so it is not valid Unicode. "
                "Check how the text was decoded."
            ) from None
    return value
