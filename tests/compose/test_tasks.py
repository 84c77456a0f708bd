"""Tasks and bound calls, wherever a workflow can go."""

import asyncio
import pickle
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

import rdurable
from rdurable import LimitExceededError, PayloadError
from tests.compose.kit import echo, failure


@pytest.fixture
def keep_warm():
    return 0


class Pet(BaseModel):
    name: str


class Dog(Pet):
    tricks: int


@rdurable.task(queue="gpu")
def embed(text: str, dims: int = 2) -> list[float]:
    """Embed."""
    return [float(len(text))] * dims


@rdurable.task
async def shapes(a, b=2, /, c=3, *more: int, d=4, **rest: float):
    return [a, b, c, list(more), d, rest]


async def test_a_task_is_still_its_function():
    assert embed("hi", dims=1) == [2.0]
    assert await shapes(1) == [1, 2, 3, [], 4, {}]
    assert (embed.__name__, embed.__doc__, repr(embed)) == ("embed", "Embed.", "<Task embed v1>")
    assert pickle.loads(pickle.dumps(embed)) is embed


async def test_every_way_to_start_one(serve):
    engine = await serve(embed, echo)
    run = await engine.start(embed.bind("hi", dims=3), tags=["a"])
    assert await run.result() == [2.0] * 3
    assert [entry.name for entry in await run.journal()] == ["embed"]
    assert await engine.run(embed, {"text": "abc"}) == [3.0, 3.0]
    assert await (await engine.signal_with_start(embed.bind("a"), token="t")).result() == [1.0, 1.0]
    assert await engine.run(echo.bind(5)) == 5
    assert await engine.run(echo.bind()) is None
    assert await asyncio.to_thread(engine.sync.run, embed.bind("a", 1)) == [1.0]
    await asyncio.to_thread(engine.sync.close)


async def test_a_caller_needs_no_code(serve, connect):
    await serve(embed, shapes)
    client = connect()
    assert await client.run("embed", {"text": "hi", "dims": "1"}) == [2.0]
    assert await client.run("shapes", {"a": 1, "more": [7], "z": 1}) == [1, 2, 3, [7], 4, {"z": 1.0}]
    for input, problem in [(None, "text: Field required"), ({"text": "a", "dim": 1}, "dim: Extra"), (1, "")]:
        error = await failure(await client.start("embed", input))
        assert error.error_type == "PayloadError"
        assert "embed(text, dims)" in error.message and problem in error.message


async def test_every_kind_of_parameter(serve):
    engine = await serve(shapes)
    for args, keywords in [((1,), {}), ((1, 5, 6, 7, 8), {"d": 0, "rest": 0.5}), ((1,), {"c": 9, "self": 1})]:
        assert await engine.run(shapes.bind(*args, **keywords)) == await shapes(*args, **keywords)


async def test_arguments_keep_their_classes_and_defaults_are_not_stored(serve):
    unstorable = object()

    @rdurable.task
    async def greet(pet: Pet, at: datetime, json: bytes = b"", _flag=unstorable) -> Pet:
        assert (at.tzinfo, json, _flag) == (ZoneInfo("Europe/Paris"), b"x", unstorable)
        return pet

    engine, dog = await serve(greet), Dog(name="Rex", tricks=2)
    assert await engine.run(greet.bind(dog, datetime.now(ZoneInfo("Europe/Paris")), b"x")) == dog


async def test_bad_calls_are_refused_where_they_are_written(connect):
    for call, problem in [(lambda: embed.bind(), "missing"), (lambda: embed.bind("a", dim=1), "'dim'")]:
        with pytest.raises(TypeError, match=rf"embed.bind\(\).*{problem}"):
            call()
    with pytest.raises(TypeError, match="stored as 'a'"):
        shapes.bind(1, a=2)
    with pytest.raises(PayloadError, match="dims"):
        embed.bind("a", dims="many")
    engine = connect(max_payload_bytes=2000)
    with pytest.raises(PayloadError, match=r"embed\.bind\(\.\.\.\)"):
        await engine.start(embed, "hi")
    with pytest.raises(PayloadError, match="text: Field required"):
        await engine.start(embed)
    with pytest.raises(TypeError, match="already has its input"):
        await engine.start(embed.bind("hi"), {"text": "ho"})
    with pytest.raises(TypeError, match="a call of embed"):
        await engine.start(echo, embed.bind("hi"))
    with pytest.raises(LimitExceededError, match="max_payload_bytes"):
        await engine.start(embed.bind("é" * 1500))
    assert not (await engine.list_runs()).runs


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"retrys": 1}, "Did you mean .*'retries'"),
        ({"retries": "1"}, "whole number"),
        ({"limit_key": "a"}, "needs a limit"),
        ({"schedule": rdurable.Cron("0 8 * * *")}, "defaults"),
        ({"on_event": "e", "event_batch": rdurable.Batch(2, "1s")}, "Use a workflow"),
    ],
)
def test_bad_options_are_refused_at_the_definition(options, problem):
    with pytest.raises(TypeError, match=problem):
        rdurable.task(**options)(embed.function)


async def test_step_options_apply_and_a_retry_calls_again(serve):
    calls = []

    @rdurable.task(name="flaky", retries=1, backoff=0)
    async def function():
        calls.append(rdurable.current_step().idempotency_key)
        if len(calls) < 3:
            raise ConnectionError("down")
        return "up"

    engine = await serve(function)
    run = await engine.start(function, run_id="r")
    assert "after 2 attempts: ConnectionError: down" in (await failure(run)).message
    await engine.retry("r")
    assert await run.result() == "up"
    assert calls == ["r:flaky"] * 3


async def test_children_run_on_the_tasks_queue(serve):
    @rdurable.workflow
    async def parent(ctx, round: int = 0):
        if not round:
            await ctx.continue_as_new(parent.bind(1))
        started = await ctx.start_child(embed.bind("abc", 1))
        return [
            await ctx.child(embed.bind("a", dims=1)),
            await started.result(),
            await ctx.map(embed, ["a", "bb"], concurrency=1),
            await ctx.map(embed, [embed.bind("a", dims=1)]),
            await ctx.map(shapes, [{"a": 1}]),
            await ctx.child(echo.bind("x")),
        ]

    engine = await serve(parent, echo, shapes)
    await serve(embed)
    assert await engine.run(parent) == [
        [1.0], [3.0], [[1.0, 1.0], [2.0, 2.0]], [[1.0]], [[{"a": 1}, 2, 3, [], 4, {}]], "x",
    ]  # fmt: skip


async def test_as_a_step_it_runs_here_with_its_step_options(serve):
    @rdurable.task(queue="elsewhere", retries=1, backoff=0)
    async def second_time() -> int:
        assert rdurable.current_step().attempt == 2
        return 2

    @rdurable.workflow
    async def flow(ctx):
        return await ctx.step(second_time)

    assert await (await serve(flow)).run(flow) == 2


async def test_an_event_gives_the_arguments(serve):
    got = asyncio.Queue()

    @rdurable.task(on_event="signed-up")
    async def welcome(user: int, **_):
        got.put_nowait(user)

    engine = await serve(welcome)
    await engine.publish_event("signed-up", {"user": 7, "plan": "free"})
    assert await got.get() == 7


async def test_the_kit_serves_and_mocks_tasks(durable):
    @rdurable.workflow
    async def parent(ctx):
        return await ctx.child(embed.bind("a"))

    durable.always_replay()
    assert await durable.run(parent.bind()) == [1.0, 1.0]
    assert await durable.run(shapes.bind(0)) == [0, 2, 3, [], 4, {}]
    mock = durable.mock_step(embed, returns=[9.0])
    assert await durable.run(embed.bind("hi", dims=5)) == [9.0]
    mock.assert_called_once_with("hi", 5)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="before 3.14 such an annotation needs quotes")
def test_an_annotation_may_name_a_class_that_is_defined_further_down():
    module = {"rdurable": rdurable, "Pet": Pet}
    exec(
        "@rdurable.task\ndef feed(pet: Cat): ...\n"
        "@rdurable.workflow\nasync def adopt(ctx, pet: Cat): ...\n"
        "class Cat(Pet): ...",
        module,
    )
    for name in ("feed", "adopt"):
        module[name].bind({"name": "Tom"})
        with pytest.raises(PayloadError, match="name: Field required"):
            module[name].bind({})
