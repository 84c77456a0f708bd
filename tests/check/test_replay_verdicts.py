"""What `check --replay` says of each kind of edit, and that deploying the edit then does just that."""

import re
import sys
import textwrap
from types import ModuleType

import pytest

import rdurable
from rdurable.check.replay import check_live_runs
from tests.support import internals

# The run waits at "packed" when the edit is made.
SOURCE = """\
import asyncio, rdurable
from pydantic import BaseModel

class Order(BaseModel):
    cents: int

class Receipt(BaseModel):
    id: str

def charge(cents) -> Receipt:
    did.append("charge")
    return {"id": "r1"}

def send(text) -> None:
    did.append(text)

def score() -> int:
    did.append("score")
    return 1

@rdurable.workflow
async def flow(ctx, order: Order):
    receipt = await ctx.step("charge", charge, order.cents)
    await ctx.step(send, "thanks")
    await ctx.step(send, receipt.id)
    floor = await ctx.wait_for_signal("floor", type=int)
    await ctx.wait_for_signal("packed", name="packed")
    return floor
"""
THANKS = '    await ctx.step(send, "thanks")\n'
PACKED = '    await ctx.wait_for_signal("packed", name="packed")\n'


def before(line, new):
    return line, textwrap.indent(new, "    ") + "\n" + line


# name: (old text, new text), severity, what the message and fix say, status after the deploy, steps it ran
EDITS = {
    "nothing": (("", ""), None, "", "completed", []),
    "a step's body": (('"r1"', '"r2"'), None, "", "completed", []),
    "a step ahead of the run": (
        before("    return floor", "await ctx.step(score)"),
        *(None, "", "completed", ["score"]),
    ),
    "an optional field": (("id: str", "id: str\n    fee: int = 0"), None, "", "completed", []),
    "a patched step": (
        before(THANKS, 'if await ctx.patched("p"): await ctx.step(score)'),
        *(None, "", "completed", []),
    ),
    "the input's type": (
        ("cents: int", "cents: int\n    sku: str"),
        *("breaks", r"its input no longer fits.*sku.*default", "paused", []),
    ),
    "a result's type": (
        ("id: str", "id: str\n    fee: int"),
        *("breaks", r'result of step "charge" no longer fits.*fee.*\(app.py:24\).*default', "paused", []),
    ),
    "a payload's type": (
        ("type=int", "type=Order"),
        *("breaks", r'"signal:floor#1".*\(app.py:26\).*Let the type read', "paused", []),
    ),
    "a call's kind": (
        (THANKS, '    await ctx.sleep("1s", name="charge-2"); await ctx.sleep("1s", name="send#1")\n'),
        *("breaks", r'recorded "send#1" as a step.*a sleep.*\(app.py:24\).*another name', "paused", []),
    ),
    "an exception": (
        ("receipt.id)", "receipt.number)"),
        *("breaks", r"raises AttributeError.*number.*\(app.py:25\).*patched", "paused", []),
    ),
    "an exception behind a new step": (
        before(THANKS, 'await ctx.step("hello", send, "hello"); 1 / 0'),
        *("breaks", r"ZeroDivisionError.*\(app.py:24\)", "failed", ["hello"]),
    ),
    "I/O in the body": (
        before(THANKS, "await asyncio.to_thread(score)"),
        *("breaks", r"OutsideStepError.*\(app.py:24\)", "paused", []),
    ),
    "a wait that nothing can end": (
        before(THANKS, "await asyncio.Event().wait()"),
        *("breaks", "would fail with OutsideStepError", "failed", []),
    ),
    "a new version alone": (
        ("@rdurable.workflow", "@rdurable.workflow(version=2)"),
        *("breaks", r"on flow v1, and this code has only v2.*Keep v1", None, None),
    ),
    "the workflow's name": (
        ("@rdurable.workflow", '@rdurable.workflow(name="other")'),
        *("breaks", r'no workflow named flow.*name="flow"', None, None),
    ),
    "a renamed step": (
        ('"charge", charge', '"pay", charge'),
        *("warning", r'"pay" without asking for the recorded "charge"\. .*old name', "completed", ["charge"]),
    ),
    "a new step whose result is needed": (
        before(THANKS, "await ctx.step(score) + 1"),
        *("warning", r'"score#1".*needs that result.*"packed" could not be checked', "completed", ["score"]),
    ),
    "an inserted step": (
        before(THANKS, "await ctx.step(score)"),
        *("warning", r'go back to run the new "score#1".*patched', "completed", ["score"]),
    ),
    "an inserted step that shifts counted names": (
        before(THANKS, 'await ctx.step(send, "hello")'),
        *("warning", r'"send#3".*counted.*name=', "completed", ["r1"]),
    ),
    "a removed step": (
        ('    receipt = await ctx.step("charge", charge, order.cents)', '    receipt = Receipt(id="none")'),
        *("warning", r'without asking for the recorded "charge".*harmless', "completed", []),
    ),
    "an inserted wait": (
        before(THANKS, 'await ctx.wait_for_approval("review")'),
        *("warning", r'stop at the new wait "review".*"send#1".*patched', "suspended", []),
    ),
    "a wait's token": (
        ('wait_for_signal("packed"', 'wait_for_signal("boxed"'),
        *("warning", r"go on waiting for signal packed, not for signal boxed", "completed", []),
    ),
    "a renamed wait": (
        ('name="packed"', 'name="boxed"'),
        *("warning", r'open wait "packed", which would be abandoned.*"boxed"', "completed", []),
    ),
    "a removed wait": ((PACKED, ""), "warning", r'complete as soon as it wakes.*"packed"', "completed", []),
}


@pytest.fixture
def load(monkeypatch):
    def load(source, did):
        app = ModuleType("app")
        app.did = did
        monkeypatch.setitem(sys.modules, "app", app)
        exec(compile(source, "app.py", "exec"), vars(app))
        return app.flow

    return load


@pytest.mark.parametrize("edit", EDITS)
async def test_the_verdict_is_what_the_deploy_does(durable, load, edit):
    (old, new), severity, says, status, steps = EDITS[edit]
    did = []
    run = await durable.start(load(SOURCE, did), {"cents": 5})
    await durable.signal("floor", 3)
    await durable.settle()
    did.clear()

    assert old in SOURCE
    edited = load(SOURCE.replace(old, new), did)
    async with rdurable.Engine(
        internals(durable).settings.url, [edited], namespace=internals(durable).settings.namespace
    ) as app:
        report = await check_live_runs(app)
    assert (report.checked, did) == (1, [])
    assert {(each.run_id, each.severity) for each in report.problems} == (
        {(run.id, severity)} if says else set()
    )
    text = " ".join(f"{each.message} {each.fix}" for each in report.problems)
    assert run.id not in text
    assert re.search(says, text, re.DOTALL), text

    if status:
        await durable.register(edited)
        await durable.signal("packed")
        await durable.advance("1s")
        assert ((await run.info()).status, did) == (status, steps)
