"""Tries each thing that rdurable needs of a server, which a managed service or an ACL may forbid."""

from collections.abc import Awaitable
from typing import NamedTuple

import redis
from redis import exceptions

from ..model.settings import Settings
from .health import Finding, by_node
from .nodes import Command, ask_each_node
from .refusals import explain, refuses_writes


class _Need(NamedTuple):
    what: str
    fix: str
    script: str = ""  # is given two keys, as the real script is, and writes none
    command: tuple[str | int, ...] = ()


_READS = "#!lua flags=no-writes\n"
_WRITES = "#!lua flags=allow-oom\n"
_PUB_SUB = "Workers and results need sharded pub/sub. Allow {} on the channels rd:*."

# These say nothing about what is allowed. The audit that follows waits for them to pass, or reports them.
_ELSEWHERE = (
    exceptions.AskError,  # and MOVED
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
)


def _needs(settings: Settings, prefix: str) -> list[_Need]:
    channel = prefix + "doctor"  # nothing listens to it
    needs = [
        _Need("Lua scripts", "Allow EVALSHA and SCRIPT LOAD on the keys rd:*.", _READS + "return 1"),
        _Need(
            "scripts that compute their keys",
            "Allow scripts to use undeclared keys that have the hash tag of a declared one.",
            _READS + "return redis.call('EXISTS', KEYS[1] .. ':computed')",
        ),
        _Need("TIME in a script", "Allow TIME.", _READS + "return redis.call('TIME')"),
        _Need(
            "PUBSUB SHARDNUMSUB in a script",
            _PUB_SUB.format("PUBSUB SHARDNUMSUB"),
            _READS + "return redis.call('PUBSUB', 'SHARDNUMSUB', KEYS[1])",
        ),
        _Need(
            "SPUBLISH in a script",
            _PUB_SUB.format("SPUBLISH"),
            _WRITES + "return redis.call('SPUBLISH', KEYS[1], '')",
        ),
    ]
    if settings.wait_for_replicas:
        needs.append(_Need("WAIT", "Allow WAIT, or set wait_for_replicas=0.", command=("WAIT", 0, 1)))
    # Last, since a subscriber can do nothing else.
    return [*needs, _Need("SSUBSCRIBE", _PUB_SUB.format("SSUBSCRIBE"), command=("SSUBSCRIBE", channel))]


async def inspect(settings: Settings) -> list[Finding]:
    """A finding on "commands" for each that is refused, and one on "writes" if Redis takes none."""

    def findings(command: Command, prefix: str) -> Awaitable[list[Finding]]:
        return _try_each(_needs(settings, prefix), command, prefix + "meta")

    return by_node(await ask_each_node(settings, findings, settings.request_timeout / 1000))


async def _try_each(needs: list[_Need], command: Command, meta: str) -> list[Finding]:
    findings: list[Finding] = []
    for need in needs:
        try:
            if need.script:
                digest = await command("SCRIPT", "LOAD", need.script)
                await command("EVALSHA", digest, 2, meta, meta + ":absent")
            else:
                await command(*need.command)
        except redis.ResponseError as refusal:
            if isinstance(refusal, _ELSEWHERE) or str(refusal).startswith("BUSY"):
                return findings
            findings.append(_finding(need, refusal))
            if need is needs[0]:
                break  # most of the others are scripts too
    allowed = "Scripts that compute their keys, and sharded pub/sub, are allowed."
    return findings or [Finding("ok", "commands", allowed)]


def _finding(need: _Need, refusal: redis.ResponseError) -> Finding:
    if refuses_writes(refusal):
        cause, _, fix = explain(refusal).partition(". ")
        return Finding("broken", "writes", f"Redis is up, but {cause}.", fix)
    reason = str(refusal).partition(" script: ")[0].rstrip(".")
    return Finding("broken", "commands", f"Redis refuses {need.what}: {reason}.", need.fix)
