"""Which partition a run id, a token or an event's name lives in. lua/lib/outbox.lua must agree."""

import re
from hashlib import sha1
from typing import Any, NamedTuple


def home_of(name: str, partitions: int) -> int:
    """A stable hash of the name's `{tag}` if it has one, by Redis's own rule, and otherwise of all of it."""
    if partitions == 1:
        return 0
    digest = sha1((tag_of(name) or name).encode(), usedforsecurity=False).digest()
    return int.from_bytes(digest[:4]) % partitions


def tag_of(name: str) -> str:
    """What is between the first `{` and the next `}`, or else nothing."""
    tag, closed, _ = name.partition("{")[2].partition("}")
    return tag if closed else ""


def worker_of(session_id: str) -> str:
    """A worker has one id in every partition, with `+2`, `+3` and so on where it has had to join again."""
    return re.sub(r"\+\d+$", "", session_id)


class Bundle(NamedTuple):
    """Messages that a batch asks its sender to carry to another partition."""

    target: int
    last: str  # the number of the newest; numbers are stamps, and compare as text
    positions: list[int]  # the operations that posted, counted from 1
    messages: list[list[Any]]  # the oldest in the outbox, each starting with its number; perhaps none
