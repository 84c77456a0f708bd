"""Workflows that show how often each step ran, and what the fault tests share."""

import asyncio
import os
from collections import Counter, defaultdict

import pytest

import rdurable

both_ways = pytest.mark.parametrize("keep_warm", ["60s", 0], ids=["warm", "parked"])


def sized(quick, full):
    """`FULL_SIZE=1 pytest tests/faults` runs the sizes that take too long for every run."""
    return full if os.environ.get("FULL_SIZE") else quick


class Effects:
    """Counts the executions of each step, as "<run id>:<name>"."""

    def __init__(self):
        self.counts = Counter()
        self.gates = defaultdict(asyncio.Event)
        self.workflows = [
            rdurable.workflow(name=flow.__name__)(flow)
            for flow in (self.relay, self.gated, self.nap, self.sum)
        ]

    async def effect(self, gate=None):
        self.counts[rdurable.current_step().idempotency_key] += 1
        if gate:
            await self.gates[gate].wait()

    async def relay(self, ctx):
        await ctx.step("before", self.effect)
        value = await ctx.wait_for_signal(ctx.run_id)
        await ctx.step("after", self.effect)
        return value

    async def gated(self, ctx, gate: str):
        await ctx.step("held", self.effect, gate)
        await ctx.step("after", self.effect)
        return "through"

    async def nap(self, ctx, duration: str):
        await ctx.sleep(duration)
        await ctx.step("after", self.effect)
        return "rested"

    async def sum(self, ctx):
        """Gives every signal before a None."""
        values = []
        while (value := await ctx.wait_for_signal(ctx.run_id)) is not None:
            await ctx.step(f"got-{len(values)}", self.effect)
            values.append(value)
        return values

    def each_ran_once(self, steps):
        return list(self.counts.values()) == [1] * steps
