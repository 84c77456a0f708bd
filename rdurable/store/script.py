"""Joins the files of lua/ into the one script, and frames a batch for it."""

import re
import secrets
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic_core import to_json

from ..model.options import present
from ..model.settings import Settings


class Script(NamedTuple):
    source: bytes
    sha: str


@cache
def script(admits: bool, only_reads: bool = False) -> Script:
    """The script for batches that bring work in, which a full Redis refuses, or for all others.

    The one that `only_reads` runs even while Redis refuses writes, but also on a replica.
    """
    flags = "" if admits else " flags=no-writes" if only_reads else " flags=allow-oom"
    package = Path(__file__).parents[1]
    root = package / "lua" if (package / "lua").is_dir() else package.parent / "lua"
    parts = [
        f"#!lua{flags}",
        (root / "prelude.lua").read_text("utf-8"),
        "function lazy.__index(owner, name) if false then",
        *map(_on_first_use, sorted(root.glob("*/*.lua"))),
        "end return rawget(owner, name) end",
        (root / "main.lua").read_text("utf-8"),
    ]
    source = "\n".join(parts).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


def _on_first_use(path: Path) -> str:
    """The branch of `lazy.__index` that runs this file, once, for any name that it defines."""
    text, key = path.read_text("utf-8"), f"{path.parent.name}/{path.stem}"
    names: dict[str, list[str]] = {}
    for owner, name in re.findall(r"^(?:function )?(\w+)\.(\w+)(?:\(| =)", text, re.MULTILINE):
        names.setdefault(owner, []).append(f"name == '{name}'")
    tests = [
        f"owner == {owner} and ({' or '.join(each)})"
        for owner, each in names.items()
        if re.search(rf"^local (function )?{owner}\b", text, re.MULTILINE) is None
    ]
    return f"elseif ({' or '.join(tests)}) and not lazy['{key}'] then lazy['{key}'] = true do\n{text}\nend"


def prefix(namespace: str) -> str:
    """What all of a namespace's keys and channels start with."""
    return f"rd:{{{quote(namespace, safe='')}}}:"


class Sender:
    """Numbers the batches of one sender. One that only reads has no id, and Redis keeps no reply for it."""

    def __init__(self, settings: Settings, writes: bool, worker: str | None = None) -> None:
        self.meta = prefix(settings.namespace) + "meta"
        self._id = secrets.token_hex(12) if writes else ""
        self._number = 0
        self._config = to_json(
            present(
                worker=worker,
                retention=settings.retention,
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
        return 2, self.meta, self.meta + ":absent", self._id, self._number, self._config, batch
