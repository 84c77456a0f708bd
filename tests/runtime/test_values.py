import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr

import rdurable
from tests.runtime.trials import begin, echo, error, value
from tests.servers import Cluster
from tests.support import reaches

MOMENT = datetime(2030, 1, 2, 3, 4, 5, 678901, tzinfo=UTC)
EXACT = [
    None,
    False,
    0,
    "",
    0.1 + 0.2,
    1.0,
    2**63 + 1,
    -(10**40),
    [],
    {},
    [None],
    {"": [{}]},
    'nul\0 "\\/ 🎉',
]


class Order(BaseModel):
    order_id: str = Field(alias="orderId")
    placed: datetime


@dataclass
class Point:
    x: int
    y: int


async def test_plain_values_survive_every_kind_of_payload(serve):
    @rdurable.workflow
    async def relay(ctx, given):
        id = ctx.run_id
        got = [
            given,
            await ctx.step(echo, given),
            await ctx.wait_for_signal(f"early:{id}", default="default"),
        ]
        got.append(await ctx.wait_for_signal(id, timeout="1h", default="default"))
        await ctx.signal(f"self:{id}", given)
        await ctx.publish_event(f"self:{id}", given)
        got += [await ctx.wait_for_signal(f"self:{id}"), await ctx.wait_for_event(f"self:{id}")]
        got.append(await ctx.wait_for_event(id, timeout="1h", default="default"))
        assert repr(got) == repr([given] * 7)
        return given

    engine = await serve(relay)

    async def check(number, sent):
        await engine.signal(f"early:r{number}", sent)
        run = await engine.start(relay, sent, run_id=f"r{number}")
        await reaches(run, "suspended", "signal r")
        await engine.signal(run.id, sent)
        await reaches(run, "suspended", "event r")
        await engine.publish_event(run.id, sent)
        result, info, journal = await run.result(), await run.info(), await run.journal()
        assert repr([result, info.input, info.output, journal[0].output]) == repr([sent] * 4)

    await asyncio.gather(*(check(number, sent) for number, sent in enumerate(EXACT)))


RICH = [
    (tuple[int, str], (1, "a"), [1, "a"]),
    (dict[int, str], {1: "a"}, {"1": "a"}),
    (datetime, MOMENT, "2030-01-02T03:04:05.678901Z"),
    (Decimal, Decimal("1.10"), "1.10"),
    (UUID, UUID(int=7), str(UUID(int=7))),
    (set[int], {3}, [3]),
    (bytes, b"text", "text"),
    (Point, Point(1, 2), {"x": 1, "y": 2}),
    (Order, Order(orderId="7", placed=MOMENT), {"orderId": "7", "placed": "2030-01-02T03:04:05.678901Z"}),
]


async def test_a_step_gives_plain_json_unless_it_has_a_type(serve):
    def annotated(kind, result):
        async def step() -> kind:
            return result

        return step

    async def body(ctx):
        return [
            [await ctx.step(*call, **options) for call, options in ways]
            for kind, rich, _ in RICH
            for ways in [[((echo, rich), {}), ((echo, rich), {"type": kind}), ((annotated(kind, rich),), {})]]
        ]

    for got, (_, rich, plain) in zip(await value(serve, body), RICH, strict=True):
        assert [(type(each), each) for each in got] == [(type(each), each) for each in (plain, rich, rich)]


async def test_what_would_not_survive_fails_its_step_at_once(serve, tmp_path):
    calls = []

    def make(number):
        calls.append(number)
        return unfit[number]

    async def body(ctx):
        for number in range(len(unfit)):
            with pytest.raises(rdurable.SerializationError, match=f'step "make#{number + 1}"'):
                await ctx.step(make, number, retries=3)

    with open(tmp_path / "file", "w+") as file:
        unfit = [float("nan"), {"deep": [float("inf")]}, SecretStr("hush"), file, b"\xff", "\ud800", object()]
        await value(serve, body)
    assert calls == list(range(len(unfit)))


async def test_a_result_that_belies_its_annotation_fails_the_step(serve):
    def count() -> int:
        return "many"

    async def body(ctx):
        await ctx.step(count, retries=3)

    problem = await error(serve, body)
    assert isinstance(problem, rdurable.SerializationError) and problem.attempts == 1


async def test_an_oversized_result_fails_the_step_and_names_the_setting(serve):
    async def body(ctx):
        await ctx.step(echo, "x" * 2000, retries=3)

    problem = await error(serve, body, max_payload_bytes=1000)
    assert (problem.error_type, problem.attempts) == ("LimitExceededError", 1)
    assert "max_payload_bytes" in problem.message


async def test_code_gets_a_copy_read_back_from_json(serve):
    original = {"items": [1]}

    async def body(ctx):
        copy = await ctx.step(echo, original)
        copy["items"].append(2)
        return copy

    assert await value(serve, body) == {"items": [1, 2]}
    assert original == {"items": [1]}


@rdurable.workflow
async def reorder(ctx, order: Order) -> list[Order]:
    return [order, order.model_copy(update={"order_id": "next"})]


async def test_input_and_result_take_their_annotated_types(serve, connect):
    engine, order = await serve(reorder), Order(orderId="7", placed=MOMENT)
    expected = [order, Order(orderId="next", placed=MOMENT)]
    assert await engine.run(reorder, order, run_id="r") == expected
    assert await engine.run("reorder", {"orderId": "7", "placed": MOMENT.isoformat()}) == expected
    assert await connect().handle("r", reorder).result() == expected
    assert (await connect().run("reorder", order))[1]["orderId"] == "next"


async def test_bad_input_is_refused_by_the_caller_or_else_fails_once_on_the_worker(serve, connect):
    engine = await serve(reorder)
    with pytest.raises(rdurable.PayloadError, match="placed: Field required"):
        await engine.start(reorder, {"orderId": "7"})
    assert (await engine.list_runs()).runs == []
    run = await connect().start("reorder", {"orderId": "7"})
    with pytest.raises(rdurable.RunFailedError, match=r"PayloadError.*placed: Field required"):
        await run.result()
    assert (await run.info()).passes == 1


async def test_input_is_optional(serve):
    @rdurable.workflow
    async def bare(ctx):
        return "bare"

    @rdurable.workflow
    async def greet(ctx, name: str = "world"):
        return name

    engine = await serve(bare, greet)
    assert [await engine.run(*call) for call in [(bare,), (greet,), (greet, "")]] == ["bare", "world", ""]


@pytest.mark.parametrize("result", [float("nan"), "many"])
async def test_a_result_that_cannot_be_read_back_fails_the_run(serve, result):
    @rdurable.workflow
    async def count(ctx) -> float:
        return result

    with pytest.raises(rdurable.RunFailedError, match="SerializationError: the result of count"):
        await (await serve(count)).run(count)


async def test_a_payload_of_megabytes_passes_through(serve):
    big = '"é\\' * 400_000

    async def body(ctx):
        return await ctx.step(echo, await ctx.wait_for_signal("big")) == big

    trial = await begin(serve, body)
    await trial.engine.signal("big", big)
    assert await trial.value()


ODD = [
    "a",
    "a:b",
    "a%3Ab",
    "{a}",
    "}{",
    "a b",
    " a",
    "A",
    "🎉",
    "1|a",
    "a|1",
    "1",
    "01",
    "a\nb",
    "a\0",
    "*",
    '"',
]


async def check_odd_names(serve, **settings):
    keys = []

    @rdurable.workflow(name="{odd}: 🎉|1", queue="q {x}")
    async def flow(ctx):
        for name in ("b", "b:c", "c", "{🎉} |"):
            await ctx.step(name, lambda: keys.append(rdurable.current_step().idempotency_key))
        return await asyncio.gather(
            ctx.wait_for_signal(ctx.run_id, timeout="1h"), ctx.wait_for_event(ctx.run_id, {ctx.run_id: 1})
        )

    engine = await serve(flow, **settings)
    runs = [await engine.start(flow, run_id=id, tags=[id]) for id in ODD]
    for run in runs:
        await reaches(run, "suspended")
    for run in runs:
        assert (await engine.signal(run.id, run.id, id=run.id)).run_id == run.id
        assert await engine.publish_event(run.id, {run.id: 1}, id=run.id) == 1
        assert await run.result() == [run.id, {run.id: 1}]
        assert [info.id for info in await engine.list_runs(tag=run.id, workflow=flow)] == [run.id]
    assert len(set(keys)) == len(keys) == 4 * len(ODD)


async def test_any_text_works_as_an_id_token_or_name(serve):
    await check_odd_names(serve)


@pytest.mark.parametrize("keep_warm", [0])
async def test_any_text_works_on_a_cluster(serve, resources, namespace):
    cluster = resources.enter_context(Cluster(replicas=False))
    await check_odd_names(serve, url=cluster.url, namespace=f"}}{{🎉: {namespace}")
