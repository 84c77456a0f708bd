"""What `rdurable doctor` reports: the server's settings, and an audit of what is stored."""

from ..model.minted import hide
from ..model.missing import left_out, noting_missing
from ..store import abilities, health
from ..store.health import Finding
from ..store.script import prefix
from . import archive_health, payload_health
from .core import internals
from .engine import Engine

__all__ = ["Finding", "audit", "examine"]

_EXAMPLES = 3
_SHOWN_FIELDS = 500  # characters

# By the topics of lua/ops/audit*.lua: the fix for each kind of broken invariant...
_BROKEN = {
    "keys": "Keep other programs off the keys under rd:. PERSIST a key with a TTL; restore a damaged one.",
    "runs": "Pause and resume the run, or restart its worker. Failing that, cancel it with force and retry.",
    "waits": "Answer the wait by hand, or cancel the run with force and retry it.",
    "journals": "Restore from a backup, or cancel the run with force. Check that Redis evicts no keys.",
    "signals": "Restore from a backup, or have the sender repeat what is missing.",
    "indexes": "Runs execute as usual, but lists and counts are off. Check that Redis evicts no keys.",
    "leftovers": "Check that Redis evicts no keys and that no other program deletes them.",
    "ties": "Workers mend this soon after a failover, if they may call INFO. If it stays, have them "
    "look again: HDEL the field `history` of each partition's meta key.",
}
# ...and for each kind of warning, what is said when there is none, and the fix.
_WARNINGS = {
    "buffers": (
        "No buffer is long or old.",
        "Check that a workflow waits for it. Send with ttl=, set event_buffer_ttl, or drop what is stale "
        "with `rdurable signals` and `rdurable events`.",
    ),
    "workers": (
        "Every workflow has a live worker.",
        "Start a worker with this workflow and version, or run `rdurable workflows forget NAME`.",
    ),
    "messages": (
        "",  # most namespaces have none to speak of
        "Start a worker in this namespace, and check that it can reach every Redis node.",
    ),
    "code": (
        "No run is paused by an error in its code.",
        "See `rdurable show`, deploy a fix, then resume it.",
    ),
}


async def examine(engine: Engine) -> list[Finding]:
    """Every finding about the server and the namespace, the good ones included."""
    with noting_missing() as missing:
        findings = await _examine(engine, missing)
    return findings + _unreached(missing)


def _unreached(missing: set[int]) -> list[Finding]:
    fix = "Check that every Redis node is up, and that this process can reach it."
    return [Finding("broken", "partitions", left_out(missing), fix)] if missing else []


async def _examine(engine: Engine, missing: set[int]) -> list[Finding]:
    findings = await health.inspect(internals(engine).settings)
    if any(finding.severity == "broken" for finding in findings):
        return findings  # the script cannot run there
    findings += await abilities.inspect(internals(engine).settings)
    if any(finding.severity == "broken" and finding.topic == "commands" for finding in findings):
        return findings
    stored = await _walk(engine)
    topics = {finding.topic for finding in stored}
    findings += [
        Finding("ok", topic, fine) for topic, (fine, _) in _WARNINGS.items() if fine and topic not in topics
    ]
    if not (topics & _BROKEN.keys() or missing):
        findings.append(Finding("ok", "audit", "The stored invariants hold."))
        findings += await payload_health.examine(internals(engine))  # which reads runs that must be whole
    findings += stored + await _troubles(engine)
    if 0 not in missing:  # which has the ingest stream
        findings += await _ingest(engine)
    return findings + await archive_health.inspect(internals(engine))


async def _troubles(engine: Engine) -> list[Finding]:
    """The live workers that keep losing their inbox or failing a batch, in their own words."""
    fix = "Its runs may stand still. See its log, and check the network and Redis's log."
    return [
        Finding("warning", "connections", hide(repr(f"Worker {worker} {trouble}")[1:-1]), fix)
        for worker, trouble in await internals(engine).store().admin.troubles()
    ]


async def _ingest(engine: Engine) -> list[Finding]:
    store, findings = internals(engine).store(), []
    found = await store.counting.ingest_status(_EXAMPLES)
    if found["rejected"]:
        key = prefix(internals(engine).settings.namespace) + "ingest:rejected"
        latest = ", ".join(f"{each['entry']} {each['reason']!r}" for each in found["latest"])
        message = f"Ingest entries set aside: {found['rejected']:,}. The latest: {latest}."
        fix = f"Read them with XRANGE '{key}' - +, correct the sender, and DEL that key."
        if internals(engine).settings.encryption_keys:  # XRANGE gives their fields encrypted
            fields = ", ".join(repr(each["fields"])[:_SHOWN_FIELDS] for each in found["latest"])
            message += f" Their fields: {fields}."
        findings.append(Finding("warning", "ingest", message, fix))
    if found["waiting"] and await store.admin.now() - found["oldest_at"] > 60_000:
        message = f"Ingest entries waiting: {found['waiting']:,}, the oldest for over a minute."
        findings.append(Finding("warning", "ingest", message, "Start a worker in this namespace."))
    return findings


async def audit(engine: Engine) -> list[Finding]:
    """The broken invariants. Costs Redis a scan of its keys and a read of the namespace, in short scripts."""
    with noting_missing() as missing:
        findings = await _walk(engine)
    return [finding for finding in findings if finding.severity == "broken"] + _unreached(missing)


async def _walk(engine: Engine) -> list[Finding]:
    found: dict[tuple[str, str], dict[str, None]] = {}  # several partitions may have a key of one name
    for topic, message, key in await internals(engine).store().admin.audit():
        found.setdefault((topic, message), {})[key] = None
    return [_finding(topic, message, list(keys)) for (topic, message), keys in sorted(found.items())]


def _finding(topic: str, message: str, keys: list[str]) -> Finding:
    if topic in ("workers", "code"):
        keys = [key.removeprefix("run:") for key in keys if key.startswith("run:")]
    more = f" and {len(keys) - _EXAMPLES:,} more" if len(keys) > _EXAMPLES else ""
    message = repr(message)[1:-1]  # it may hold a workflow's name
    examples = f": {', '.join(map(repr, keys[:_EXAMPLES]))}" if keys else ""
    message = hide(f"{message[0].upper()}{message[1:]}{examples}{more}.")
    if topic in _WARNINGS:
        return Finding("warning", topic, message, _WARNINGS[topic][1])
    return Finding("broken", topic, message, _BROKEN[topic])
