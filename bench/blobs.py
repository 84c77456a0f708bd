"""What runs with large values add to Redis's memory when there is a blob store.

Each run has a 3 MB input, step result and output, so 1,000 of them write 9 GB under --data-dir.
The target is under 10 MB for 1,000 runs. A missed target is a result, not a failure.
"""

import argparse
import asyncio
import base64
import os
import tempfile
from pathlib import Path

import redis

import rdurable
from bench import servers
from bench.processes import unwind_on_signals
from bench.workloads import expect

SIZE = 3_000_000
LANES = 8
TARGET_PER_RUN = 10_000  # bytes


@rdurable.workflow
async def shout(ctx: rdurable.Context, document: str) -> str:
    return await ctx.step(str.upper, document)


async def _run_all(url: str, folder: Path, runs: int, keys: str | None) -> None:
    numbers = iter(range(runs))
    engine = rdurable.Engine(url, [shout], blob_store=folder.as_uri(), encryption_keys=keys)

    async def lane() -> None:
        for number in numbers:
            document = str(number).ljust(SIZE, "x")
            expect(
                await engine.run(shout, document) == document.upper(),
                True,
                "the result is the document in capitals",
            )

    async with engine, engine.worker():
        await asyncio.gather(*(lane() for _ in range(LANES)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.blobs", description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="default 1,000")
    parser.add_argument("--encrypt", action="store_true")
    parser.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="default /var/tmp")
    options = parser.parse_args()
    keys = "bench:" + base64.b64encode(os.urandom(32)).decode() if options.encrypt else None
    unwind_on_signals()
    with (
        servers.redis(options.data_dir, "always") as url,
        tempfile.TemporaryDirectory(prefix="rdurable-bench-", dir=options.data_dir) as name,
        redis.Redis.from_url(url) as client,
    ):
        folder = Path(name).resolve()
        before = client.info("memory")["used_memory"]
        asyncio.run(_run_all(url, folder, options.runs, keys))
        added = client.info("memory")["used_memory"] - before
        in_blobs = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        version = client.info("server")["redis_version"]
    target = options.runs * TARGET_PER_RUN
    print(
        f"{options.runs:,} runs added {added / 1e6:.1f} MB to Redis {version}, and {in_blobs / 1e6:,.0f} MB "
        f"to the blob store. The target of {target / 1e6:g} MB is {'met' if added < target else 'missed'}."
    )


if __name__ == "__main__":
    main()
