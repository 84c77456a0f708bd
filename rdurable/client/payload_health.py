"""What `rdurable doctor` says of this process's blob store and encryption keys."""

import asyncio
import secrets
from contextlib import suppress

from ..model.errors import PayloadUnavailableError, StoreUnavailableError
from ..model.settings import Settings, redact
from ..store.health import Finding
from .core import Client

_SAMPLE = 10  # runs


async def examine(client: Client) -> list[Finding]:
    findings = [await _blob_store(client.settings)] if client.settings.blob_store else []
    if all(finding.severity == "ok" for finding in findings):
        findings += await _newest_values(client)
    return findings


async def _blob_store(settings: Settings) -> Finding:
    from ..blobs import open_store

    store, where = open_store(settings), redact(settings.blob_store or "")
    name = f"doctor-{secrets.token_hex(16)}"
    try:
        async with asyncio.timeout(settings.request_timeout / 1000):
            await store.put(name, name.encode())
            found = await store.get(name)
            with suppress(OSError):  # only `blobs gc` needs the right to delete
                await store.delete([name])
    except OSError as error:
        cause = str(error) or "it did not answer in time"
    else:
        if found == name.encode():
            return Finding("ok", "blobs", f"The blob store {where} can be written and read.")
        cause = "it did not give back what was written"
    fix = "Large values wait for it. Check blob_store, the credentials, and that the bucket exists."
    return Finding("warning", "blobs", f"This process cannot use the blob store {where}: {cause}", fix)


async def _newest_values(client: Client) -> list[Finding]:
    try:
        await anext(client.store().listing.scan({}, _SAMPLE, payloads=True, exact=True), None)
    except (PayloadUnavailableError, StoreUnavailableError) as error:
        fix = (
            "Give every process the same encryption_keys and blob_store. "
            "One with no key writes in clear, unless the workers have require_encryption."
        )
        return [Finding("warning", "values", f"This process cannot read the newest runs: {error}", fix)]
    return []
