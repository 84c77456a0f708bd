"""The one script, and how a batch is framed for it."""

import re
import secrets
from functools import cache
from hashlib import sha1
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic_core import to_json
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from ..model.codec import padding
from ..model.options import present
from ..model.settings import Settings
from ..payloads import envelopes
from .linker import Linked, link

# How a batch shows that it holds a value which a release of format 1 would misread.
_NOTE_MARK, _ENVELOPE_MARK = (to_json(mark)[1:-1] for mark in (padding.FORMAT_2, envelopes.START))


class Script(NamedTuple):
    source: bytes
    sha: str


@cache
def script(admits: bool, only_reads: bool = False) -> Script:
    """The script for batches that bring work in, which a full Redis refuses, or for all others.

    The one that `only_reads` runs even while Redis refuses writes, but also on a replica.
    """
    return script_of(_linked(), admits, only_reads)


def script_of(linked: Linked, admits: bool, only_reads: bool) -> Script:
    flags = "" if admits else " flags=no-writes" if only_reads else " flags=allow-oom"
    source = f"#!lua{flags}\n{linked.text}".encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


def sources() -> dict[str, str]:
    """The text of each Lua file, by its path in the repository."""
    package = Path(__file__).parents[1]
    root = package if (package / "lua").is_dir() else package.parent
    paths = sorted(root.glob("lua/**/*.lua"))
    return {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths}


def name_files(message: str) -> str:
    """Replace the positions in an error from Redis, like `user_script:1144`, with files and lines."""

    def position(match: re.Match[str]) -> str:
        line, starts = int(match[1]), _linked().starts
        first = max((start for start in starts if start <= line), default=None)
        return match[0] if first is None else f"{starts[first]}:{line - first + 1}"

    return re.sub(r"@?user_script:(\d+)", position, message)


@cache
def _linked() -> Linked:
    return link(sources())


def prefix(namespace: str) -> str:
    """What the keys and channels of a namespace's first partition, usually its only one, start with."""
    return f"rd:{{{quote(namespace, safe='')}}}:"


def prefix_of(settings: Settings, partition: int) -> str:
    if partition == 0:
        return prefix(settings.namespace)
    return _spaced_prefix(settings.namespace, partition, settings.partition_count)


@cache
def _spaced_prefix(namespace: str, partition: int, partitions: int) -> str:
    """The slots are cut into as many equal ranges as there are partitions, and each gets a tag in its own.

    A quoted namespace has no slash, so these keys cannot be another namespace's.
    """

    def range_of(key: str) -> int:
        return key_slot(key.encode()) * partitions // REDIS_CLUSTER_HASH_SLOTS

    wanted = (range_of(prefix(namespace)) + partition) % partitions
    name = quote(namespace, safe="")
    candidates = (f"rd:{{{name}/{partition}.{salt}}}:" for salt in count())
    return next(candidate for candidate in candidates if range_of(candidate) == wanted)


class Sender:
    """Numbers the batches of one sender. One that only reads has no id, and Redis keeps no reply for it."""

    def __init__(
        self,
        settings: Settings,
        writes: bool,
        worker: str | None = None,
        *,
        partition: int = 0,
        admits: bool = False,
    ) -> None:
        self.meta = prefix_of(settings, partition) + "meta"
        partitions = settings.partition_count
        place = {"partition": partition, "partitions": partitions, "admits": admits} if partitions > 1 else {}
        self._id = secrets.token_hex(12) if writes else ""
        self._number = 0
        # Envelopes are looked for only by a sender that can make them.
        seals = bool(settings.blob_store or settings.encryption_keys)
        self._marks = [] if not writes else [_NOTE_MARK, _ENVELOPE_MARK] if seals else [_NOTE_MARK]
        encrypts = "required" if settings.require_encryption else True
        self._config = to_json(
            present(
                **place,
                worker=worker,
                retention=settings.retention,
                failed_retention=settings.failed_retention,
                # A worker of format 1 would remove a failed run too soon.
                upgrade=(writes and settings.failed_retention is not None) or None,
                archive=(writes and bool(settings.archive)) or None,
                encrypts=encrypts if settings.encryption_keys else None,
                dedupe=settings.dedupe_window,
                event_ttl=settings.event_buffer_ttl,
                max_payload=settings.max_payload_bytes,
                max_crashes=settings.max_crashes,
                replicas=settings.wait_for_replicas or None,
                remember=max(600_000, 2 * settings.request_timeout),
            )
        )

    def frame(self, ops: list[bytes]) -> tuple[Any, ...]:
        """The arguments of EVALSHA that follow the script's digest."""
        self._number += 1
        batch = b"[" + b",".join(ops) + b"]"
        config = self._config
        for mark in self._marks:
            if mark in batch:
                config = b'{"upgrade":true,' + self._config[1:]
        return 2, self.meta, self.meta + ":absent", self._id, self._number, config, batch


def vouched(frame: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same batch, saying that the first partition agrees on the number of partitions."""
    *start, config, batch = frame
    return *start, b'{"vouched":true,' + config[1:], batch
