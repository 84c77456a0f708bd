"""Names the span that sent a signal or a request, in whitespace before the payload's JSON.

So it goes wherever the payload does, through buffers, give-backs and encryption, and JSON parsers skip it.
"""

import re
from typing import NamedTuple

_BITS = 128 + 64
_TO_BLANKS, _TO_BITS = str.maketrans("01", " \t"), str.maketrans(" \t", "01")
_MARK = re.compile(f"[ \t]{{{_BITS}}}")
_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})")


class Sender(NamedTuple):
    """A span that was sampled. Any other is not named, so that its run's own trace keeps the steps."""

    trace_id: int
    span_id: int


def mark(payload: str, sender: Sender | None) -> str:
    if sender is None:
        return payload
    return f"{sender.trace_id:0128b}{sender.span_id:064b}".translate(_TO_BLANKS) + payload.lstrip(" \t")


def sender_of(payload: str) -> Sender | None:
    if not (found := _MARK.match(payload)):
        return None
    bits = found[0].translate(_TO_BITS)
    return Sender(int(bits[:128], 2), int(bits[128:], 2))


def from_traceparent(header: str) -> Sender | None:
    """W3C Trace Context has a header that is not valid ignored."""
    if not (found := _TRACEPARENT.fullmatch(header.strip())):
        return None
    trace_id, span_id, flags = (int(part, 16) for part in found.groups())
    return Sender(trace_id, span_id) if trace_id and span_id and flags & 1 else None
