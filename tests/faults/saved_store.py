"""Saves a store that has a run in every state, for later releases to open, and loads one.

    python -m tests.faults.saved_store

writes stores/format-<n>.json, unless it exists: once a release has shipped with it, it must never change.
"""

import asyncio
import json
import logging
import re
import time
from pathlib import Path
from unittest.mock import patch

import rdurable
from rdurable.store.script import prefix
from tests.faults import format_two
from tests.faults.every_state import WORKFLOWS, populate
from tests.servers import Server
from tests.support import keys_of

STORES = Path(__file__).parent / "stores"
ANY_BYTES = {"encoding_errors": "surrogateescape"}  # the ids of removed runs are packed
# Plain commands, because one server may not read what another has written with DUMP.
READ = {
    "string": lambda client, key: ["SET", client.get(key)],
    "list": lambda client, key: ["RPUSH", *client.lrange(key, 0, -1)],
    "set": lambda client, key: ["SADD", *sorted(client.smembers(key))],
    "hash": lambda client, key: ["HSET", *(part for item in client.hgetall(key).items() for part in item)],
    "zset": lambda client, key: [
        "ZADD",
        *(part for member, score in client.zrange(key, 0, -1, withscores=True) for part in (score, member)),
    ],
    "stream": lambda client, key: ["XADD", *client.xrange(key)],
}


def contents(server, namespace):
    """Each key, without the first partition's prefix, and the command that makes it."""
    start = prefix(namespace)
    with server.client(**ANY_BYTES) as client:
        keys = sorted(set(keys_of(client, namespace)))
        return {key.removeprefix(start): READ[client.type(key)](client, key) for key in keys}


def load(path, server, namespace):
    """The namespace's clock goes back to the time of saving, so no result depends on today's date."""
    saved, start = json.loads(path.read_text("utf-8")), prefix(namespace)
    with server.client(**ANY_BYTES) as client, client.pipeline() as pipeline:
        for key, (command, *args) in saved["keys"].items():
            if command == "XADD":
                for entry_id, fields in args:
                    pipeline.xadd(start + key, fields, entry_id)
            else:
                pipeline.execute_command(command, start + key, *args)
        pipeline.hset(start + "meta", "offset", saved["at"] - int(time.time() * 1000)).execute()


async def save():
    with Server() as server, Server() as copy, patch("socket.gethostname", lambda: "host"):
        async with rdurable.Engine(server.url, WORKFLOWS, namespace="saved") as engine:
            async with engine.worker(drain_timeout=0):
                await populate(engine)
                await format_two.populate(engine)
                # Copied in one step and while the worker lives, as if it had been killed.
                with server.client() as client:
                    client.migrate("127.0.0.1", copy.port, client.keys(), 0, 10_000, copy=True)
        # Leases go by the real time, which may be earlier where the store is opened.
        copy.call("ZUNIONSTORE", prefix("saved") + "leases", 1, prefix("saved") + "leases", "WEIGHTS", 0)
        copy.call("HDEL", prefix("saved") + "meta", "beat", "calm")
        keys = {key: value for key, value in contents(copy, "saved").items() if not key.startswith("sender:")}
        path = STORES / f"format-{copy.call('HGET', prefix('saved') + 'meta', 'format')}.json"
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in keys.items())
    # In tracebacks, where each layer of JSON escapes the slashes again.
    lines = re.sub("".join(rf"\\*/{re.escape(part)}" for part in STORES.parents[2].parts[1:]), ".", lines)
    STORES.mkdir(exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(f'{{"at": {int(time.time() * 1000)}, "keys": {{\n{lines}\n}}}}\n')
    print(f"Wrote {len(keys)} keys to {path}")


if __name__ == "__main__":
    logging.disable()  # some of the runs fail on purpose
    asyncio.run(save())
