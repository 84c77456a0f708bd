"""The workflows under load. Each tells the ledger what it took and which results it was given."""

import asyncio
from contextlib import suppress

from pydantic import BaseModel

import rdurable
from rdurable.runtime.limits import step_limits, stored_key
from rdurable.runtime.unstored import log

from . import ledger, narrators, parcels

END = "end"
PER_STEP = 25
PER_GENERATION = 2 * PER_STEP
LAPS = 30
LEASE = 1.0  # seconds
GATE = rdurable.Limit("gate", concurrency=20)
PACE = rdurable.Limit("pace", rate="20/50ms")
PER_STREAM = rdurable.Limit("stream", concurrency=1)


def _to_ledger(record):
    if line := getattr(record, "line", None):
        ledger.write(*line)
    return not line


# Code may be given a result that Redis then refuses. What it logs takes effect only if Redis does not.
log.addFilter(_to_ledger)


def _note_held(bounds, step, execution):
    for limit, concurrency in bounds:
        ledger.write("held", limit, concurrency, step, execution, ledger.now())


def _body(asked, line, fails, bounds):
    info = rdurable.current_step()
    execution = [asked, ledger.now()]
    if info.attempt <= fails:
        raise ConnectionError("as planned")
    ledger.write("ran", info.idempotency_key, execution)
    if line:
        ledger.write(*line)
    _note_held(bounds, info.idempotency_key, execution)
    return [info.idempotency_key, execution]


async def _async_body(asked, line, fails, bounds, seconds):
    result = _body(asked, line, fails, bounds)
    await asyncio.sleep(seconds)
    _note_held(bounds, *result)
    return result


async def step(ctx, line=None, *, seconds=0, fails=0, threaded=False, **options):
    limits = step_limits(options.get("limit"), "")
    bounds = [(stored_key(limit), limit.concurrency) for limit in limits if limit.concurrency]
    args = ledger.now(), line, fails, bounds
    call = (_body, *args) if threaded else (_async_body, *args, seconds)
    log.warning("", extra={"line": ["saw", *await ctx.step(*call, **options), ledger.now()]})


async def _next_item(ctx, stream, style):
    """After a timeout comes a plain wait, so that an idle reader costs nothing."""
    if style == "event":
        match = {"stream": stream}
        event = await ctx.wait_for_event("item", match, timeout="40ms", default=None)
        return (event or await ctx.wait_for_event("item", match))["item"]
    if style == "timeout":
        with suppress(rdurable.SignalTimeoutError):
            return await ctx.wait_for_signal(stream, timeout="40ms")
    if style == "race":
        # A wait that loses may have been given a signal already, which must go back.
        with suppress(TimeoutError):
            async with asyncio.timeout(0.02):
                return await ctx.wait_for_signal(stream)
    return await ctx.wait_for_signal(stream)


@rdurable.workflow
async def reader(ctx, job):
    """Takes a stream's items until END, over as many generations as that needs."""
    stream, style, position = job["stream"], job["style"], job.get("position", 0)
    items, spare = [], []

    async def record():
        nonlocal position, items
        await step(ctx, ["took", stream, job.get("reader", 0), position, items])
        position, items = position + len(items), []

    async def take_spare():
        items.append(await ctx.wait_for_signal(stream))

    try:
        for _ in range(PER_GENERATION):
            if (item := await _next_item(ctx, stream, style)) == END:
                return await record()
            items.append(item)
            if len(items) == PER_STEP:
                await record()
        if style == "greedy":
            # These settle after the value does, so the generation ends with signals that it must give back.
            value = asyncio.create_task(ctx.set_event("position", position))
            spare = [asyncio.create_task(take_spare()) for _ in range(3)]
            await value
        await ctx.continue_as_new({**job, "position": position})
    except asyncio.CancelledError as error:
        if not rdurable.is_suspend_signal(error):
            for task in spare:
                task.cancel()
            await record()
        raise


@rdurable.workflow
async def plodder(ctx, seconds):
    """Its step is so long that a new owner is still in it when a former owner's result arrives."""
    await step(ctx, seconds=seconds, name="plod")


@rdurable.workflow
async def sprinter(ctx):
    """It is nearly always ahead of Redis with a step's result, and only a cancellation ends it."""
    for lap in range(LAPS):
        await step(ctx)
        if lap % 2:
            log.warning("", extra={"line": ["told", f"{ctx.run_id}:{lap}", ctx.now().timestamp()]})
    await ctx.wait_for_signal(ctx.run_id)


@rdurable.workflow(retention="5s")
async def relay(ctx, job):
    """A child that writes to a stream, between steps of each sort."""
    stream, writer = job["stream"], job["writer"]
    own = PER_STREAM.key(stream)
    limit = [GATE, [GATE, own], [GATE, PACE, own]][writer % 3]
    await step(ctx, fails=writer % 2, retries=1, backoff="20ms", threaded=True, limit=limit)
    for number in range(job["count"]):
        await ctx.signal(stream, [writer, number])
        if number == 2:
            await asyncio.gather(step(ctx, seconds=0.06, limit=[PACE, own]), ctx.sleep("30ms"))
    return writer


@rdurable.workflow
async def parent(ctx, jobs):
    first = await ctx.start_child(relay, jobs[0])
    rest = await ctx.map(relay, jobs[1:])
    await step(ctx)
    assert [await first.result(), *rest] == [job["writer"] for job in jobs]
    await ctx.entity(Shelf, "parents").call(Shelf.look, "nothing")


@rdurable.entity
class Shelf(BaseModel):
    streams: dict[str, list[list[int]]] = {}

    async def add(self, stream: str, item: list[int]) -> None:
        self.streams.setdefault(stream, []).append(item)

    def look(self, stream: str) -> list[list[int]]:
        return self.streams.get(stream, [])

    def forget(self, stream: str) -> None:
        self.streams.pop(stream, None)


WORKFLOWS = [
    reader,
    plodder,
    sprinter,
    relay,
    parent,
    Shelf,
    parcels.courier,
    parcels.echo,
    narrators.narrator,
]
