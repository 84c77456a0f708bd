"""A workflow that emits numbered chunks, and a reader that keeps those which no reset has voided."""

import asyncio
import time

import rdurable

PER_STEP = 20
PER_GENERATION = 2 * PER_STEP + 2
GENERATIONS = 2
CHUNKS = GENERATIONS * PER_GENERATION


async def _say(first, fails):
    for number in range(first, first + PER_STEP):
        rdurable.emit([0, number])
        await asyncio.sleep(0.01)
        if number == first + 3 and rdurable.current_step().attempt <= fails:
            raise ConnectionError("as planned")


def _say_in_thread(first):
    for number in range(first, first + PER_STEP):
        rdurable.emit([0, number])
        time.sleep(0.002)


@rdurable.workflow
async def narrator(ctx, first):
    rdurable.emit([0, first])
    await ctx.step(_say, first + 1, int(first == 0), retries=1, backoff="20ms")
    rdurable.emit([0, first + PER_STEP + 1])
    await ctx.sleep("40ms")
    await ctx.step(_say_in_thread, first + PER_STEP + 2)
    if first + PER_GENERATION < CHUNKS:
        await ctx.continue_as_new(first + PER_GENERATION)


class Listener:
    def __init__(self, run):
        self._run = run
        self._cursor = None
        self.kept = []

    async def listen(self, most):
        """Read up to `most` chunks from where it left off. Tells whether the stream has ended."""
        chunks = self._run.stream(after=self._cursor)
        try:
            async for chunk in chunks:
                self._cursor = chunk.cursor
                if chunk.reset:
                    void = chunk.step, chunk.generation
                    self.kept = [old for old in self.kept if (old.step, old.generation) != void]
                else:
                    self.kept.append(chunk)
                if (most := most - 1) == 0:
                    return False
        finally:
            await chunks.aclose()
        return True
