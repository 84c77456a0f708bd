"""Restate: the SDK's own HTTP/2 server under uvloop, an aiohttp client, awakeables as signals.

The workflows are handlers of a plain service, Restate's cheapest durable invocation, and a run
awaited to its end is a single request. Parked means an inactivity timeout of 1 ms, after which
Restate suspends the invocation.

Under full load the SDK's server now and then logs "HTTP/2 flood detected". That guard is left
as it ships, and its warning stays visible.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

import aiohttp
import restate

from bench import probe
from bench.processes import HOST, BenchError, until
from bench.rig import Rig, Setup


async def increment(n: int) -> int:
    return n + 1


async def steps(ctx: restate.Context, count: int) -> int:
    n = 0
    for _ in range(count):
        n = await ctx.run_typed("increment", increment, n=n)
    return n


async def wait(ctx: restate.Context, key: str) -> None:
    token, signal = ctx.awakeable()
    probe.waiting(key, token)
    await signal
    probe.woke(key)


async def hold(ctx: restate.Context, key: str) -> None:
    _, signal = ctx.awakeable()
    probe.report(f"waiting {key}")
    await signal


async def chain(ctx: restate.Context, count: int) -> None:
    for i in range(count):
        token, signal = ctx.awakeable()
        probe.report(f"ready {i}", token)
        await signal
    probe.report(f"ready {count}")


async def nap(ctx: restate.Context, key: str) -> None:
    probe.waiting(key)
    await ctx.sleep(timedelta(seconds=1))
    probe.woke(key)


def _service_name(setup: Setup) -> str:
    return f"bench_{setup.namespace}"


async def serve(setup: Setup) -> None:
    logging.disable(logging.INFO)  # Otherwise each invocation costs a line of access log.
    inactivity = timedelta(milliseconds=1) if setup.parked else None
    service = restate.Service(_service_name(setup), inactivity_timeout=inactivity)
    for handler in (steps, wait, hold, chain, nap):
        service.handler()(handler)
    probe.report("up")
    await restate.serve(restate.app([service]), host=HOST, port=setup.port)


class Client(Rig):
    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        self.ingress, self.admin = self.setup.address.split()
        self.service = f"{self.ingress}/{_service_name(self.setup)}"
        deployment = {"uri": f"http://{HOST}:{self.setup.port}", "force": True}

        async def accepted(url: str, body: object) -> bool:
            async with self.http.post(url, json=body) as response:
                return response.ok

        async def listening() -> bool:
            return any(each.status == "LISTEN" for each in self.worker.net_connections())

        async with aiohttp.ClientSession(headers={"Accept": "application/json"}) as self.http:
            await until(listening, 0.02)
            await until(lambda: accepted(f"{self.admin}/deployments", deployment), 0.05)
            await until(lambda: accepted(f"{self.service}/steps", 1), 0.05)
            yield

    async def _request(self, method: str, url: str, body: object = None) -> Any:
        async with self.http.request(method, url, json=body) as response:
            if not response.ok:
                raise BenchError(f"Restate answered {response.status}: {await response.text()}")
            return await response.json(content_type=None) if await response.read() else None

    async def start(self, workflow: str, argument: object) -> Any:
        sent = await self._request("POST", f"{self.service}/{workflow}/send", argument)
        return sent["invocationId"]

    async def result(self, handle: str) -> Any:
        return await self._request("GET", f"{self.ingress}/restate/invocation/{handle}/attach")

    async def run(self, workflow: str, argument: object) -> Any:
        return await self._request("POST", f"{self.service}/{workflow}", argument)

    async def settle(self, handles: list[str]) -> None:
        status = "suspended" if self.setup.parked else "running"
        ids = ", ".join(f"'{handle}'" for handle in handles)
        query = {"query": f"SELECT status FROM sys_invocation WHERE id IN ({ids})"}

        async def waiting() -> bool:
            rows = (await self._request("POST", f"{self.admin}/query", query))["rows"]
            return [row["status"] for row in rows] == [status] * len(handles)

        await until(waiting)

    async def signal(self, token: str) -> None:
        await self._request("POST", f"{self.ingress}/restate/awakeables/{token}/resolve", 1)
