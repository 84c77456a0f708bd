"""Workflows for the tests of blobs and encryption, and a tour of every path that a value takes."""

import asyncio
import json
from base64 import b64encode
from datetime import datetime

import pytest
from pydantic import BaseModel

import rdurable

from ..support import eventually, reaches

OLD = "old:" + b64encode(b"o" * 32).decode()
NEW = "new:" + b64encode(b"n" * 32).decode()
LARGE = "x" * 2000


def blob_files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@rdurable.workflow
async def echo(ctx, value):
    return await ctx.step(lambda: value, name="copy")


@rdurable.workflow
async def holds(ctx, value):
    kept = await ctx.step(lambda: value, name="copy")
    await ctx.set_event("kept", kept)
    ctx.log.info("holding")
    return [kept, await ctx.wait_for_signal(f"go:{ctx.run_id}", label="the label")]


@rdurable.workflow
async def matches(ctx, order):
    return await ctx.wait_for_event("paid", match={"order": order})


@rdurable.workflow
async def fails(ctx, message):
    raise ValueError(message)


class Pet(BaseModel):
    name: str
    born: datetime


class Dog(Pet):
    tricks: int = 0


@rdurable.workflow(on_event=["pet"], event_batch=rdurable.Batch(3, "1h"))
async def pets(ctx, batch: list[Pet]) -> list[str]:
    return [f"{type(pet).__name__} {pet.born.tzinfo} {len(pet.name)}" for pet in batch]


# The tour


class Marks:
    """Gives each kind of value a marker of its own, followed by `padding`."""

    def __init__(self, padding=""):
        self.padding = padding
        self.used = set()

    def __call__(self, kind):
        return self.short(kind) + self.padding

    def short(self, kind):
        self.used.add(marker := f"MARKER-{kind}-END")
        return marker


mark = Marks()


@rdurable.entity
class Diary(BaseModel):
    lines: list[str] = []

    def write(self, line: str) -> str:
        self.lines += [line, mark("entity-state")]
        return mark("entity-reply")

    def refuse(self) -> None:
        raise ValueError(mark("entity-error"))


@rdurable.workflow(on_event=["news"])
async def triggered(ctx, payload):
    return payload


@rdurable.workflow(on_event=["news"], event_batch=rdurable.Batch(2, "1h"))
async def batched(ctx, payloads):
    return payloads


@rdurable.workflow(on_event=["news"], event_batch=rdurable.Debounce("1h"))
async def debounced(ctx, payload):
    return payload


@rdurable.workflow(on_error="pause")
async def breaks(ctx):
    raise ValueError(mark("code-error"))


def validate(value: str) -> None:
    if "refused" in value:
        raise ValueError(mark.short("refusal"))


def flaky():
    rdurable.emit(mark("step-chunk"))
    if rdurable.current_step().attempt == 1:
        raise ValueError(mark("retried-error"))
    return mark("step-result")


def hopeless():
    raise rdurable.NonRetryableError(mark("step-error"), {"why": mark("error-details")})


@rdurable.workflow(updates={"change": validate})
async def guide(ctx, given):
    if given == mark("input"):
        await ctx.continue_as_new(mark("next-input"))
    assert given == mark("next-input")
    rdurable.emit(mark("body-chunk"))
    ctx.log.info("%s", mark("log"))
    assert await ctx.step(flaky, retries=1, backoff=0) == mark("step-result")
    with pytest.raises(rdurable.StepError, match=mark("step-error")) as failed:
        await ctx.step(hopeless)
    assert failed.value.details == {"why": mark("error-details")}
    assert await ctx.child(echo, mark("child-input")) == mark("child-input")
    assert await ctx.map(echo, [mark("map-item")]) == [mark("map-item")]
    with pytest.raises(rdurable.ChildError, match=mark("child-error")):
        await ctx.child(fails, mark("child-error"))
    await ctx.signal("own", mark("sent"))
    assert await ctx.wait_for_signal("own") == mark("sent")
    await ctx.publish_event("own", mark("published"))
    assert await ctx.wait_for_event("own") == mark("published")
    diary = ctx.entity(Diary, "d")
    assert await diary.call(Diary.write, mark("entity-call")) == mark("entity-reply")
    assert (await diary.state()).lines == [mark("entity-call"), mark("entity-state")]
    hook = await ctx.webhook()
    await ctx.set_event("ready", [mark("set-event"), hook.token])
    assert await hook.wait() == mark("webhook")
    assert await ctx.wait_for_signal("first") == mark("signal")
    assert await ctx.on_update("change") == mark("update")
    asked = ctx.wait_for_event("never", match={"id": mark("match")}, label=mark.short("label"))
    assert await asked == {"id": mark("match"), "more": mark("answer")}
    decision = await ctx.wait_for_approval("ok", mark("question"))
    assert (decision.approved, decision.by, decision.note) == (False, mark("by"), mark("note"))
    return mark("result")


ALL = [echo, holds, matches, fails, pets, Diary, triggered, batched, debounced, breaks, guide]


async def tour(engine):
    """Send a marked value along every path, and check that each comes out as it went in."""
    await asyncio.gather(_guided(engine), _events(engine), _endings(engine))


async def _guided(engine):
    run = await engine.signal_with_start(guide, mark("input"), token="first", payload=mark("signal"))
    value, token = await engine.get_event(run.id, "ready", wait="20s") or await run.result()
    assert value == mark("set-event")
    await engine.signal(token, mark("webhook"))
    with pytest.raises(rdurable.UpdateRejectedError, match=mark.short("refusal")):
        await engine.update(run.id, "change", mark("refused-update"))
    await engine.update(run.id, "change", mark("update"))
    (wait,) = (await reaches(run, "suspended", "event never")).waits
    assert wait.label == mark.short("label")
    await engine.answer(run.id, {"more": mark("answer")})
    (wait,) = (await reaches(run, "suspended", "approval ok")).waits
    assert wait.label == mark("question")
    await engine.reject(run.id, "ok", by=mark("by"), note=mark("note"))
    assert await run.result() == mark("result")
    with pytest.raises(rdurable.RunClosedError, match="it was rejected"):
        await engine.approve(run.id, wait.id)

    info = await run.info()
    assert (info.input, info.output) == (mark("next-input"), mark("result"))
    assert [line.message for line in await run.logs()] == [mark("log")]
    chunks = [chunk.value async for chunk in run.stream()]
    assert chunks == [mark("body-chunk"), mark("step-chunk"), None, mark("step-chunk")]
    journal = {entry.name: entry for entry in await run.journal()}
    assert journal["hopeless#1"].error.message == mark("step-error")
    exported = await run.export()
    assert mark("match") in json.dumps(exported)
    assert '\\"rdurable\\"' not in json.dumps(exported)

    diary = engine.entity(Diary, "d")
    await diary.send(Diary.write, mark("entity-send"))
    assert await diary.call(Diary.write, mark("entity-argument")) == mark("entity-reply")
    with pytest.raises(rdurable.EntityError, match=mark("entity-error")):
        await diary.call(Diary.refuse)
    assert (await diary.state()).lines[2::2] == [mark("entity-send"), mark("entity-argument")]


async def _events(engine):
    await engine.signal("nobody", mark("buffered-signal"))
    await engine.signal("nobody", mark("perishable-signal"), ttl="1h")
    await engine.publish_event("paid", {"order": mark("matched"), "sum": mark("buffered-event")})
    assert (await engine.run(matches, mark("matched")))["sum"] == mark("buffered-event")
    news = [mark("news-1"), mark("news-2"), mark("news-in-a-window")]
    for each in news:
        assert await engine.publish_event("news", each) == 3
    assert [run.input for run in await engine.list_runs(workflow=triggered)] == news[::-1]
    (batch,) = await engine.list_runs(workflow=batched)
    assert await engine.handle(batch.id).result() == news[:2]


async def _endings(engine):
    failed = await engine.start(fails, mark("run-error"))
    with pytest.raises(rdurable.RunFailedError, match=mark("run-error")):
        await failed.result()
    await engine.retry(failed.id)
    await reaches(failed, "failed", mark.short("run-error"))
    assert mark("run-error") in json.dumps((await failed.export())["superseded"])
    await reaches(await engine.start(breaks), "paused", mark.short("code-error"))
    for force in (False, True):
        run = await engine.start(holds, mark("held"))
        await reaches(run, "suspended")
        await engine.cancel(run.id, mark(f"reason-{force}"), force=force)
        with pytest.raises(rdurable.RunCancelledError, match=mark(f"reason-{force}")):
            await run.result()


async def started_by(engine, workflow, count=1):
    """Handles to the workflow's runs, oldest first, once there are this many."""

    async def enough():
        runs = (await engine.list_runs(workflow=workflow)).runs
        return len(runs) >= count and [engine.handle(run.id) for run in reversed(runs)]

    return await eventually(enough)
