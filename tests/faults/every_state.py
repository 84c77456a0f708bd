"""Workflows, a way to leave one run in every state and kind of wait, and a way to finish them all."""

import asyncio

import pytest
from pydantic import BaseModel

import rdurable
from rdurable.store.connect import connect
from tests.support import eventually, internals, prefixes, reaches

AGES = "400d"
attempts = []


def work(label):
    attempts.append(label)
    return label


def fail_once():
    if rdurable.current_step().attempt == 1:
        raise ConnectionError("try later")
    return "second attempt"


@rdurable.workflow
async def echo(ctx, value):
    return value


@rdurable.entity
class Counter(BaseModel):
    count: int = 0

    def add(self, amount: int) -> int:
        self.count += amount
        return self.count


@rdurable.workflow(on_event=["batched"], event_batch=rdurable.Batch(2, AGES))
async def batch(ctx, payloads):
    await ctx.signal("batch", payloads)


@rdurable.workflow(schedule=rdurable.Cron("0 0 1 1 *", catch_up=AGES))
async def yearly(ctx):
    await ctx.signal("yearly", ctx.scheduled_at.month)


@rdurable.workflow(updates={"amount": lambda value: None})
async def waiting(ctx, kind: str):
    await ctx.step("first", work, ctx.run_id)
    ctx.log.info("waiting for %s", kind)
    match kind:
        case "sleep":
            return await ctx.sleep(AGES)
        case "timer":
            return await asyncio.sleep(400 * 86_400)
        case "signal":
            return await ctx.wait_for_signal(ctx.run_id, timeout=AGES)
        case "event":
            return await ctx.wait_for_event("paid", match={"order": 1})
        case "update":
            return await ctx.on_update("amount")
        case "webhook":
            hook = await ctx.webhook()
            await ctx.set_event("token", hook.token)
            return await hook.wait()
        case "approval":
            return (await ctx.wait_for_approval("release", timeout=AGES)).by
        case "backoff":
            return await ctx.step("flaky", fail_once, retries=1, backoff=AGES, max_backoff=AGES)
        case "child":
            return await ctx.child(waiting, "signal", run_id="kid")
        case "map":
            return await ctx.map(mapped, [0, 1])
        case "generation":
            if ctx.generation == 1:
                await ctx.continue_as_new(kind)
            return await ctx.wait_for_signal(ctx.run_id)
        case "rollback":
            ctx.on_rollback(work, "undone")
            return await ctx.wait_for_signal(ctx.run_id)
        case "failure":
            return await ctx.wait_for_signal(ctx.run_id, timeout=0)
        case "buffers":
            signals = [await ctx.wait_for_signal("early") for _ in range(3)]
            return [*signals, await ctx.wait_for_event("stocked", match={"item": 7})]


@rdurable.workflow
async def mapped(ctx, number: int):
    return number and await ctx.wait_for_signal("mapped")


@rdurable.workflow(on_error="pause")
async def buggy(ctx):
    if not attempts.count("fixed"):
        raise KeyError("a bad deploy")
    return "fixed"


@rdurable.workflow
async def limited(ctx):
    return await ctx.step("slow", held, limit=rdurable.Limit("one", concurrency=1, rate="9/1h"))


async def held():
    await eventually(lambda: "released" in attempts, 60)
    return "done"


@rdurable.workflow
async def collect(ctx, token: str):
    return await ctx.wait_for_signal(token)


@rdurable.workflow
async def unreleased(ctx, value):
    return value


WORKFLOWS = [echo, Counter, batch, yearly, waiting, mapped, buggy, limited, collect]
WAITS = "sleep timer signal event update webhook approval backoff child map generation rollback".split()


async def populate(engine):
    """Needs a worker, which is left in the middle of a step."""
    attempts.clear()
    await engine.run(echo, {"big": 2**64, "empty": []}, run_id="completed", tags=["kept"])
    runs = {kind: await engine.start(waiting, kind, run_id=kind) for kind in [*WAITS, "failure"]}
    for name in ("paused", "cancelled"):
        runs[name] = await engine.start(waiting, "signal", run_id=name)
    await reaches(runs.pop("failure"), "failed")
    await eventually(lambda: attempts.count("generation") == 2 and "kid" in attempts)
    for run in [*runs.values(), engine.handle("kid")]:
        await reaches(run, "suspended")
    await engine.pause("paused")
    await engine.cancel("cancelled")
    await reaches(runs["cancelled"], "cancelled")
    await reaches(await engine.start(buggy, run_id="code-error"), "paused")
    await reaches(
        await engine.start(waiting, "signal", run_id="budget", budget=rdurable.Budget(wall="1ms")), "paused"
    )
    await engine.start(echo, "late", run_id="delayed", delay=AGES)
    await engine.start("unreleased", "ready", run_id="ready", priority=3)
    await engine.entity(Counter, "a").call(Counter.add, 5)
    await engine.signal("early", 1, id="once")
    await engine.signal("early", 2, ttl=AGES)
    await engine.signal("early", 3)
    await engine.publish_event("stocked", {"item": 7})
    await engine.publish_event("batched", "first")
    running = await engine.start(limited, run_id="running")

    async def in_its_step():
        return [entry.status for entry in await running.journal()] == ["RUNNING"]

    await eventually(in_its_step)
    await reaches(await engine.start(limited, run_id="queued"), "suspended")


def advance(engine, duration):
    """Move the namespace's clock on."""
    settings = internals(engine).settings
    for start in prefixes(settings.namespace, settings.partition_count):
        connection = connect(settings.url, start, 30)
        try:
            connection.send_command("HINCRBY", start + "meta", "offset", rdurable.parse_duration(duration))
            connection.read_response()
        finally:
            connection.disconnect()


async def finish(engine):
    """Needs a worker. Gives each run that `populate` left what it waits for, and checks the results."""

    async def ended(**expected):
        assert {id: await engine.handle(id).result("30s") for id in expected} == expected

    attempts[:] = ["released", "fixed"]
    url, namespace = internals(engine).settings.url, internals(engine).settings.namespace
    async with rdurable.Engine(url, [unreleased], namespace=namespace) as later, later.worker():
        await ended(completed={"big": 2**64, "empty": []}, ready="ready", running="done", queued="done")
    assert [run.id for run in await engine.list_runs(tag="kept")] == ["completed"]
    assert [line.message for line in await engine.handle("signal").logs()] == ["waiting for signal"]

    for id in ("failure", "cancelled", "paused", "budget", "signal", "generation", "kid", "mapped"):
        await engine.signal(id, f"to {id}")
    for id in ("failure", "cancelled"):
        await engine.retry(id)
    for id in ("paused", "budget", "code-error"):
        await engine.resume(id)
    assert await engine.publish_event("paid", {"order": 2}, buffer=False) == 0
    assert await engine.publish_event("paid", {"order": 1}) == 1
    await engine.update("update", "amount", 9)
    await engine.signal(await engine.get_event("webhook", "token"), "posted")
    await engine.approve("approval", "release", by="ops")
    await ended(**{id: f"to {id}" for id in ("cancelled", "paused", "budget", "signal", "generation")})
    await ended(child="to kid", map=[0, "to mapped"], event={"order": 1}, update=9, webhook="posted")
    await ended(approval="ops", failure="to failure", **{"code-error": "fixed"})
    await engine.cancel("rollback")
    with pytest.raises(rdurable.RunCancelledError):
        await engine.handle("rollback").result("30s")

    assert (await engine.signal("early", 1, id="once")).status == "duplicate"
    assert await engine.run(waiting, "buffers", run_id="buffers") == [1, 2, 3, {"item": 7}]
    assert await engine.entity(Counter, "a").call(Counter.add, 1) == 6
    await engine.publish_event("batched", "second")
    assert await engine.run(collect, "batch") == ["first", "second"]

    advance(engine, "401d")
    await ended(sleep=None, timer=None, backoff="second attempt", delayed="late")
    assert await engine.run(collect, "yearly") == 1
    # The budget may have run out before that run's first step. No other recorded step ran again.
    assert sorted(set(attempts) - {"budget"}) == ["buffers", "fixed", "released", "undone"]
