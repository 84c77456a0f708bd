"""Judges each server of a namespace: its version, eviction, persistence, replicas and memory."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import redis

from ..model.errors import StoreUnavailableError
from ..model.settings import Settings
from . import snapshots
from .connect import LEAVE_IO_THREADS
from .nodes import Command, ask_each_node

_LOSES_DATA = ("eviction", "persistence", "replication")
_NEARLY_FULL = 0.8
_FIRST_LOOK = 1  # seconds by which a silent server may delay a worker's start

Facts = dict[str, str]


@dataclass(frozen=True)
class Finding:
    severity: Literal["ok", "warning", "broken"]
    topic: str
    message: str
    fix: str = ""


async def warnings(settings: Settings) -> list[str]:
    """Describe each setting that can lose data. A server that does not answer gives none."""
    try:
        findings = await inspect(settings)
    except StoreUnavailableError:
        return []
    return [f"{f.message} {f.fix}" for f in findings if f.severity != "ok" and f.topic in _LOSES_DATA]


async def restore_warnings(settings: Settings) -> list[str]:
    """Describe a snapshot that Redis passed over. Ask before writing, which hides that Redis began empty."""
    with suppress(StoreUnavailableError):
        found = by_node(await ask_each_node(settings, _restore_findings, _FIRST_LOOK))
        return [f"{f.message} {f.fix}" for f in found if f.severity != "ok"]
    return []


async def inspect(settings: Settings) -> list[Finding]:
    async def findings(command: Command, _: str) -> list[Finding]:
        facts = await _facts(command)
        return [*_restore(facts), *judge(facts, settings.wait_for_replicas)]

    return by_node(await ask_each_node(settings, findings, settings.request_timeout / 1000))


def by_node(found: dict[str, list[Finding]]) -> list[Finding]:
    """Each finding once, with the nodes that it is about unless that is all of them."""
    nodes_of: dict[Finding, list[str]] = {}
    for node, findings in found.items():
        for finding in findings:
            nodes_of.setdefault(finding, []).append(node)
    return [
        each if len(nodes) == len(found) else replace(each, message=f"On {', '.join(nodes)}: {each.message}")
        for each, nodes in nodes_of.items()
    ]


async def _restore_findings(command: Command, _: str) -> list[Finding]:
    return list(_restore(await _facts(command)))


async def _facts(command: Command) -> Facts:
    facts: Facts = {}
    with suppress(redis.ResponseError):
        facts.update(line.partition(":")[::2] for line in str(await command("INFO")).splitlines())
    with suppress(redis.ResponseError):  # hosted servers deny or rename CONFIG
        pairs = iter(await command("CONFIG", "GET", "*append*", "dir", "dbfilename"))
        facts.update(zip(pairs, pairs, strict=True))
    with suppress(redis.ResponseError):
        facts["tracking"] = await command(*LEAVE_IO_THREADS)
    return facts


def judge(facts: Facts, replicas: int) -> Iterator[Finding]:
    """`facts` are the fields of INFO, the settings that CONFIG gave, and "tracking" if that is allowed."""
    if "redis_version" not in facts:
        yield Finding(
            "warning", "version", "Redis refused INFO, so its settings are unknown.", "Allow +info."
        )
        return
    yield _version(facts)
    yield _eviction(facts)
    yield _persistence(facts)
    yield _replication(int(facts.get("connected_slaves", 0)), replicas)
    yield _memory(int(facts.get("used_memory", 0)), int(facts.get("maxmemory", 0)))


def _version(facts: Facts) -> Finding:
    version = facts["redis_version"]
    name = f"Valkey {facts['valkey_version']}" if "valkey_version" in facts else f"Redis {version}"
    if version.split(".")[0] in tuple("123456"):
        return Finding("broken", "version", f"{name} is too old.", "Use Redis 7.0, Valkey 7.2 or later.")
    return Finding("ok", "version", f"{name}.")


def _eviction(facts: Facts) -> Finding:
    policy, evicted = facts.get("maxmemory_policy", "unknown"), int(facts.get("evicted_keys", 0))
    if policy == "noeviction":
        if not evicted:
            return Finding("ok", "eviction", "maxmemory-policy is noeviction.")
        message = f"Redis has evicted {evicted:,} keys under an earlier maxmemory-policy."
        return Finding("warning", "eviction", message, "Look for damage with `rdurable doctor`.")
    loses = (
        "the records that stop a resent request from applying twice" if "volatile" in policy else "live runs"
    )
    past = f" It has evicted {evicted:,} keys so far." if evicted else ""
    message = f"maxmemory-policy is {policy}, so a full Redis may delete {loses}.{past}"
    return Finding("warning", "eviction", message, "Set maxmemory-policy noeviction.")


def _persistence(facts: Facts) -> Finding:
    fsync, fix = facts.get("appendfsync"), "Set appendfsync always."
    if facts.get("aof_enabled") != "1":
        message = "appendonly is off, so a Redis restart loses every write since its last snapshot, if any."
        fix = (
            "Set appendonly yes and appendfsync always, first with CONFIG SET on the running server: "
            "one that only restarts with them ignores its snapshot, and comes up empty."
        )
    elif facts.get("aof_last_write_status") == "err":
        message, fix = "Redis cannot write its append-only file.", "Check its disk and its log."
    elif fsync in ("always", None) and _replies_early(facts) and "tracking" not in facts:
        message = (
            "io-threads is above 1 and CLIENT TRACKING is refused, so Redis can acknowledge a write before "
            "it is on disk, and a power cut can lose it."
        )
        fix = "Allow +client|tracking, or set io-threads 1."
    elif fsync is None:
        return Finding("ok", "persistence", "appendonly is on. CONFIG is denied, so appendfsync is unknown.")
    elif fsync != "always":
        span = "two seconds" if fsync == "everysec" else "half a minute"
        message = f"appendfsync is {fsync}, so a crash can lose about {span} of acknowledged writes."
    elif facts.get("no-appendfsync-on-rewrite") == "yes":
        message = "no-appendfsync-on-rewrite is on, so a crash during a rewrite can lose acknowledged writes."
        fix = "Set no-appendfsync-on-rewrite no."
    elif _replies_early(facts):
        message = (
            "Every write by rdurable is on disk before it is acknowledged. With io-threads above 1 that does "
            "not hold for other programs, such as those that add to the ingest stream."
        )
        return Finding("ok", "persistence", message)
    else:
        return Finding("ok", "persistence", "Every write is on disk before it is acknowledged.")
    return Finding("warning", "persistence", message, fix)


def _restore(facts: Facts) -> Iterator[Finding]:
    if snapshot := snapshots.passed_over(facts):
        message = (
            f"Redis started without the data in {str(snapshot)!r}: with appendonly yes it reads only its "
            "append-only file."
        )
        fix = (
            "Copy the snapshot elsewhere now, before Redis saves over it. To restore it, stop Redis, move "
            f"{facts['appenddirname']} aside, and copy the snapshot to {facts['appendfilename']} beside "
            "it. If it is not wanted, remove it."
        )
        yield Finding("warning", "restore", message, fix)
    elif facts.get("aof_enabled") == "1" and snapshots.is_empty(facts):
        message = "Redis is empty. If it should hold a backup: with appendonly yes it does not read dump.rdb."
        yield Finding("ok", "restore", message)


def _replies_early(facts: Facts) -> bool:
    """Whether Redis has the I/O threads of version 8. Valkey reports version 7, and has no such gap."""
    major = facts["redis_version"].split(".")[0]
    return major not in tuple("1234567") and facts.get("io_threads_active") == "1"


def _replication(connected: int, wanted: int) -> Finding:
    state = f"Replicas connected: {connected}; wait_for_replicas is {wanted}"
    if connected < wanted:
        fix = "Add a replica or lower the setting."
        return Finding("warning", "replication", f"{state}, so no write is acknowledged.", fix)
    if connected and not wanted:
        message = f"{state}, so a failover can lose acknowledged writes."
        return Finding("warning", "replication", message, f"Set wait_for_replicas={connected}.")
    return Finding("ok", "replication", f"{state}.")


def _memory(used: int, most: int) -> Finding:
    message = f"Redis uses {used / 2**20:,.1f} MiB"
    if not most:
        message += " and has no maxmemory, so it grows until the system kills it."
        return Finding("warning", "memory", message, "Set maxmemory to about half of the machine's memory.")
    message += f" of {most / 2**20:,.1f} MiB ({used / most:.0%})."
    if used < most * _NEARLY_FULL:
        return Finding("ok", "memory", message)
    fix = "When full it refuses new work. Raise maxmemory, delete ended runs or shorten their retention."
    return Finding("warning", "memory", message, fix)
