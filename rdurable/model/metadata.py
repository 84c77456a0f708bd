"""A run's metadata. It is in the run's record, which is rewritten at each change, so it must be small."""

from collections.abc import Mapping

from .bounds import MAX_NAME, check_text
from .errors import LimitExceededError

MAX_METADATA_KEYS = 50
MAX_METADATA_BYTES = 8192  # keys and values together, as UTF-8


def check_metadata(given: object) -> dict[str, str]:
    """Give a copy in plain text. None is empty."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f'metadata maps text to text, like {{"tenant": "acme"}}, not {type(given).__name__}.')
    if len(given) > MAX_METADATA_KEYS:
        raise LimitExceededError(
            f"a run's metadata may have {MAX_METADATA_KEYS} keys, not {len(given):,}. Put data in its input."
        )
    metadata = {}
    for key, value in given.items():
        name = check_text(key, "a metadata key", MAX_NAME)
        metadata[name] = "" if value == "" else check_text(value, f"metadata {name!r}", MAX_METADATA_BYTES)
    size = sum(len(name.encode()) + len(value.encode()) for name, value in metadata.items())
    if size > MAX_METADATA_BYTES:
        raise LimitExceededError(
            f"a run's metadata may take {MAX_METADATA_BYTES:,} bytes, not {size:,}. Put data in its input."
        )
    return metadata
