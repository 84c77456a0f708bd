"""Notices a snapshot that Redis passed over at its start, as it does whenever `appendonly` is on.

No command tells of that file, so this works only where Redis's folder can be read.
"""

import re
from pathlib import Path

_FIRST_DATABASE = re.compile(rb"\xfe[\x00-\x3f]\xfb")  # the opcodes SELECTDB and RESIZEDB
_HEADER = 2**16  # bytes


def is_empty(facts: dict[str, str]) -> bool:
    """`facts` are the fields of INFO, and the settings that CONFIG gave."""
    return not any(re.fullmatch(r"db\d+", name) for name in facts)


def passed_over(facts: dict[str, str]) -> Path | None:
    """The snapshot, if it has keys and Redis began without them."""
    loaded_none = facts.get("rdb_last_load_keys_loaded") == "0" and facts.get("loading") == "0"
    if facts.get("aof_enabled") != "1" or not loaded_none or facts.get("rdb_saves") != "0":
        return None
    try:
        folder = Path(facts["dir"])
        snapshot = folder / facts["dbfilename"]
        if not _has_keys(snapshot):
            return None
        # An append-only file that began empty after the snapshot was put there cannot hold its data.
        bases = (folder / facts["appenddirname"]).glob("*.base.rdb")
        began_later = any(_is_newer(base, snapshot) and not _has_keys(base) for base in bases)
    except (KeyError, OSError):
        return None
    return snapshot if began_later or is_empty(facts) else None


def _is_newer(path: Path, other: Path) -> bool:
    return path.stat().st_mtime_ns >= other.stat().st_mtime_ns


def _has_keys(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _FIRST_DATABASE.search(file.read(_HEADER)) is not None
