"""An answer by hand that does not fit a wait's type is refused, and the wait stays open."""

import json
from base64 import urlsafe_b64encode
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import IntEnum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, RootModel, field_validator

import rdurable
from rdurable.model import codec
from rdurable.model.codec import outlines

from ..support import eventually, reaches


class Parcel(BaseModel):
    kg: float = Field(gt=0)
    size: Literal["small", "large"] = "small"
    code: str = "P1"

    @field_validator("code")
    @classmethod
    def known(cls, code):
        if not code.startswith("P"):
            raise ValueError("a code starts with P")
        return code


class Tree(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    name: str = Field(alias="Name")
    kids: list["Tree"] = []


@dataclass
class Point:
    x: int
    y: int = 0


class Level(IntEnum):
    LOW = 1


class Reasoned(BaseModel):
    approved: bool
    note: str


SHAPES = [
    (Parcel, '{"kg": number, "size"?: "small" | "large", "code"?: string}'),
    (Tree, '{"Name": string, "kids"?: [Tree, …]}'),
    (Point | None, '{"x": integer, "y"?: integer} | null'),
    (dict[str, Level], "{string: 1}"),
    (tuple[int, date], '[integer, "YYYY-MM-DD"]'),
    (RootModel[set[Decimal]], "[number, …]"),
    (Annotated[str, Field(pattern="^P")] | bool, "string | boolean"),
]
VALUES = [
    None, True, 5, "5", "P", [], ["1.5"], ["x"], [1, "2030-01-31"], [1, "soon"], {}, {"kg": "2"}, {"kg": 0},
    {"kg": 1, "size": "huge"}, {"Name": 7}, {"name": "a", "kids": [{"Name": "b"}]},
    {"Name": "a", "kids": [{}]}, {"Name": "a", "more": 1}, {"x": 1}, {"x": "1"}, {"x": 1.5}, {"x": 2},
]  # fmt: skip


@pytest.mark.parametrize(("type", "shape"), SHAPES)
def test_an_outline_judges_as_its_type_does(type, shape):
    outline = outlines.outline_of(type)
    assert outlines.sketch(outline) == shape
    texts = [json.dumps(value) for value in VALUES]
    fitting = [text for text in texts if codec._fits(text, type)]
    assert fitting and [text for text in texts if not outlines.misfit(outline, text)] == fitting


def test_an_outline_refuses_nothing_that_a_validator_might_convert():
    outline = outlines.outline_of(Annotated[list[str], BeforeValidator(str.split)])
    assert (outlines.sketch(outline), outlines.misfit(outline, '"a b"')) == ("[string, …]", None)
    assert outlines.outline_of(Any) is None


@rdurable.workflow
async def ship(ctx, kind):
    options = {"type": Parcel, "timeout": "1h", "name": "packed"}
    if kind == "event":
        parcel = await ctx.wait_for_event("packed", match={"size": "small"}, **options)
    else:
        parcel = await (ctx.wait_for_signal if kind == "signal" else ctx.on_update)("packed", **options)
    await ctx.wait_for_approval("send", type=Reasoned)
    return parcel.kg


@pytest.mark.parametrize("kind", ["signal", "event", "update"])
async def test_a_misfit_leaves_the_wait_open(serve, kind):
    engine = await serve(ship)
    run = await engine.start(ship, kind)
    (first,) = (await reaches(run, "suspended")).waits
    assert first.expects == SHAPES[0][1]
    assert first.match == ({"size": "small"} if kind == "event" else None)
    refusal = rdurable.UpdateRejectedError if kind == "update" else rdurable.PayloadError
    for wrong in (None, {"kg": "heavy"}):
        with pytest.raises(refusal, match=r"does not fit Parcel, so the wait is still open: .* It expects"):
            await engine.answer(run.id, wrong, first.id)

    # Only a worker can run the validator. It asks again, by the same deadline.
    await engine.answer(run.id, {"kg": 1, "code": "X"}, first.id)
    assert "a code starts with P" in await refusal_of(run)
    assert (await run.info()).waits[0].wake_at == first.wake_at
    await engine.answer(run.id, Parcel(kg=2))

    await reaches(run, "suspended", "approval")
    with pytest.raises(rdurable.PayloadError, match="note"):
        await engine.approve(run.id, "send")
    await engine.approve(run.id, "send", note="fine")
    assert await run.result() == 2
    assert "expects" not in json.dumps(await run.export())


async def refusal_of(run):
    async def refused():
        return [wait.refused for wait in (await run.info()).waits if wait.refused]

    return (await eventually(refused))[0]


async def test_a_refused_answer_leaves_no_trace_in_a_replay_or_a_retry(connect):
    engine = connect(ship)
    async with engine.worker():
        run = await engine.start(ship, "signal")
        await reaches(run, "suspended")
    await engine.answer(run.id, {"kg": 1, "code": "X"})  # with no worker to hear it
    async with engine.worker():
        await refusal_of(run)
    await engine.cancel(run.id, force=True)
    await engine.retry(run.id)
    async with engine.worker():
        await reaches(run, "suspended", "signal")
        await engine.signal("packed", {"kg": 3})
        await reaches(run, "suspended", "approval")
        await engine.approve(run.id, "send", note="fine")
        assert await run.result() == 3


@pytest.mark.parametrize("keep_warm", [0])
async def test_shapes_and_refusals_are_encrypted(serve, connect):
    engine = await serve(ship, encryption_keys=f"one:{urlsafe_b64encode(bytes(range(32))).decode()}")
    run = await engine.start(ship, "signal")
    await reaches(run, "suspended")
    with pytest.raises(rdurable.PayloadError, match="does not fit Parcel"):
        await engine.answer(run.id, {})
    await engine.answer(run.id, {"kg": 1, "code": "X"})
    assert "starts with P" in await refusal_of(run)
    (wait,) = (await connect().handle(run.id).info()).waits
    assert (wait.expects, wait.refused) == ("encrypted", "encrypted")
