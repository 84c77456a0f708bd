"""The lint must report exactly the lines marked `# finding: RULE`, and no others."""

import re
import textwrap
from pathlib import Path

import pytest

from rdurable.check.lint import Finding, lint_file, lint_source

ROOT = Path(__file__).parents[2]
HEADER = """\
import asyncio, contextlib, functools, os, random, secrets, subprocess, time, uuid
import httpx, rdurable
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

@rdurable.workflow
async def flow(ctx, items):
"""

BODIES = {
    "effects": """
        time.time()  # finding: clock
        datetime.now(UTC).isoformat()  # finding: clock
        date.today()  # finding: clock
        time.sleep(1)  # finding: clock
        random.choice(items)  # finding: random
        random.Random().random()  # finding: random
        str(uuid.uuid4())  # finding: random
        secrets.token_hex(8)  # finding: random
        sorted(items, key=lambda _: random.random())  # finding: random
        os.environ["MODE"]  # finding: environment
        os.environ.get("MODE")  # finding: environment
        os.getenv("MODE")  # finding: environment
        open("f").read()  # finding: io
        (Path("d") / "f").read_text()  # finding: io
        httpx.get("/").json()  # finding: io
        subprocess.run(["ls"])  # finding: io
        await asyncio.to_thread(print)  # finding: io
        async with httpx.AsyncClient() as client:
            await client.post("/")  # finding: io
        await ctx.step("argument", print, time.time())  # finding: clock
    """,
    "an awaited emit": """
        await rdurable.emit("token")  # finding: awaited-emit
        rdurable.emit("token")
    """,
    "the context inside a step": """
        ctx.on_rollback(ctx.child, "refund")  # finding: nested
        ctx.on_rollback("refund", items)
    """,
    "a forgotten await": """
        ctx.step(print, 1)  # finding: unawaited
        ctx.sleep("1h")  # finding: unawaited
        ctx.continue_as_new(items)  # finding: unawaited
        ctx.entity("Cart", "a").send("add", 1)  # finding: unawaited
        asyncio.sleep(1)  # finding: unawaited
        later = ctx.step(print, 2)
        asyncio.create_task(ctx.sleep("1h"))
        ctx.on_rollback(print)
        ctx.log.info("a")
        ctx.random()
        await later
        await ctx.sleep(duration=30)  # finding: bare-sleep
    """,
    "harmless lookalikes": """
        ctx.now() + timedelta(days=1), ctx.random(), ctx.uuid4()
        datetime.fromisoformat(items[0]).time(), time.gmtime(0), uuid.uuid5(uuid.NAMESPACE_URL, "a")
        rng = random.Random(ctx.random())
        rng.shuffle(items)
        os.path.join("a", "b"), Path("a").with_suffix(".b").name, httpx.URL("/")
        secrets.compare_digest("a", "b")
        await asyncio.sleep(30)
        async with asyncio.timeout(5):
            await asyncio.wait_for(ctx.wait_for_signal("go"), 3)
        if not ctx.is_replaying:
            print(time.time())
    """,
    "shadowed names": """
        random = await ctx.step(make)
        random.choice(items)
        [time.time() for time in items]
        time.time()  # finding: clock
        a = a.b
        a()
    """,
    "step bodies": """
        def stamp():
            return time.time()
        later = lambda: stamp() + random.random()
        await ctx.step("a", stamp)
        await ctx.step(later)
        await ctx.step("b", time.time)
        await ctx.step("c", functools.partial(httpx.get, "/"), retry_if=lambda e: os.getenv("X"))
        await ctx.map(lambda url: httpx.get(url), items)
        ctx.on_rollback(lambda: os.remove("f"))
        await ctx.wait_for_approval("ok", notify=lambda url: httpx.post(url))
    """,
    "nested function called directly": """
        async def one(item):
            await ctx.step("one", work, item)  # finding: name-in-loop
            return time.time()  # finding: clock
        await asyncio.gather(*(one(item) for item in items))
    """,
    "repeated names": """
        for item in items:
            await ctx.step("send", send, item)  # finding: name-in-loop
            await ctx.sleep("1s", name="pause")  # finding: name-in-loop
            if item.large:
                await ctx.wait_for_approval("large")  # finding: name-in-loop
        [ctx.step("each", send, item) for item in items]  # finding: name-in-loop
        while not await ctx.step("poll", poll):  # finding: name-in-loop
            pass
        while True:
            try:
                return await ctx.step("retry", send)  # finding: name-in-loop
            except rdurable.StepError:
                await ctx.sleep("1m")
        for item in items:
            for part in item:
                await ctx.step("first", send, part)  # finding: name-in-loop
                break
    """,
    "names used once": """
        for i, item in enumerate(await ctx.step("load", load)):
            await ctx.step(f"send-{i}", send, item)
            await ctx.step(send, "argument")
            await ctx.wait_for_signal("token")
            await ctx.on_update("address")
            if i == 0:
                await ctx.step("first", send)
            if token is None:
                token = await ctx.step("login", login)
            if item.late and not warned:
                await ctx.step("warn", send)
                warned = True
            if item.bad:
                await ctx.step("abort", send)
                raise ValueError(item)
        else:
            await ctx.step("finished", send)
        [row for row in await ctx.step("rows", load)]
        while True:
            try:
                await ctx.wait_for_signal("paid", timeout="1d")
                await ctx.step("ship", send)
                break
            except rdurable.SignalTimeoutError:
                await ctx.step(remind)
        while True:
            await ctx.step("renew", send)
            await ctx.continue_as_new(items)
    """,
    "loops that end after the name is used": """
        async def abort():
            await ctx.step("refund", refund)
            raise RuntimeError
        while active:
            if await ctx.wait_for_signal("stop"):
                await ctx.step("goodbye", send)
                active = False
            elif items.declined:
                await abort()
        while state != "done":
            if await ctx.on_update("review"):
                await ctx.step("publish", send)
                state = "done"
        for item in items:
            if item.skip:
                continue
            await ctx.step("receipt", send)
            try:
                async with asyncio.timeout(5):
                    return await ctx.wait_for_signal("ack")
            except TimeoutError:
                return None
    """,
    "captured loop variables": """
        await asyncio.gather(*(ctx.step(lambda: send(x)) for x in items))  # finding: loop-capture
        async with asyncio.TaskGroup() as group:
            for item in items:
                url = item.url
                group.create_task(ctx.step(lambda: send(url)))  # finding: loop-capture
        for item in items:
            def undo():
                release(item)
            ctx.on_rollback(undo)  # finding: loop-capture
            await ctx.step(reserve, item)
    """,
    "safe closures": """
        [ctx.step(lambda x=x: send(x, items)) for x in items]
        [ctx.step(lambda x: send(x), x) for x in items]
        [await ctx.step(lambda: send(x)) for x in items]
        for item in items:
            await ctx.step(lambda: send(item))
            await asyncio.gather(ctx.step(lambda: a(item)), ctx.step(lambda: b(item)))
        for batch in items:
            calls = [ctx.step(lambda x=x: send(batch, x)) for x in batch]
            await asyncio.gather(*calls)
        for item in items:
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.step(lambda: send(item)))
    """,
    "sleeps": """
        await ctx.sleep(30)  # finding: bare-sleep
        await ctx.sleep(60 * 60)  # finding: bare-sleep
        pause = 5
        await ctx.sleep(pause)  # finding: bare-sleep
        pause_ms = 500
        await ctx.sleep(pause_ms)
        await ctx.sleep(0)
        await ctx.sleep("30s")
        await ctx.sleep(2 * timedelta(hours=1))
        await ctx.sleep(items.delay)
    """,
    "swallowed suspension": """
        try:
            await ctx.sleep("1d")
        except:  # finding: swallowed-suspension
            pass
        try:
            await ctx.sleep("1d")
        except (ValueError, asyncio.CancelledError):  # finding: swallowed-suspension
            ctx.log.info("oh")
        with contextlib.suppress(BaseException):  # finding: swallowed-suspension
            await ctx.sleep("1d")
    """,
    "suspension let through": """
        try:
            await ctx.sleep("1d")
        except Exception:
            pass
        except asyncio.CancelledError:
            await ctx.step("clean", clean)
            raise
        except BaseException:
            pass
        try:
            await ctx.sleep("1d")
        except BaseException as exc:
            if not rdurable.is_suspend_signal(exc):
                ctx.log.info("cancelled")
        try:
            int(items)
        except:
            pass
        task = asyncio.create_task(ctx.sleep("1d"))
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
    """,
    "as_completed": """
        asyncio.as_completed([ctx.step(send, x) for x in items])  # finding: as-completed
        async def one(x): ...
        calls = []
        for x in items:
            calls.append(one(x))
        asyncio.as_completed(calls)  # finding: as-completed
        tasks = [asyncio.create_task(call) for call in calls]
        asyncio.as_completed(tasks)
        asyncio.as_completed(items)
    """,
}

RACE = """
a = asyncio.create_task(ctx.wait_for_signal("a"))
b = asyncio.create_task(ctx.sleep("1d"))
done, pending = await asyncio.wait({a, b}, return_when=asyncio.FIRST_COMPLETED)"""
LOST = RACE + "  # finding: race-loser\n"
BODIES |= {
    "race, loser left": LOST + "if a in done:\n    print(a.result())",
    "race, loser left on every turn": "while True:" + textwrap.indent(LOST, "    "),
    "race, losers cancelled": RACE + "\nfor task in pending:\n    task.cancel()",
    "race, losers cancelled by name": RACE + "\n(b if a in done else a).cancel()",
    "race, losers awaited": RACE + "\nawait asyncio.gather(a, b)",
    "race, losers handed on": RACE + "\nawait drain(pending)",
    "race, run until all are done": """
        tasks = {asyncio.create_task(ctx.step(send, x)) for x in items}
        while tasks:
            done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    """,
    "race in a task group": """
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(ctx.step(send, x)) for x in items]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    """,
    "ignore comments": """
        time.time()  # rdurable: ignore
        time.time(), open("f")  # noqa # rdurable: ignore[clock, io] only for a log line
        time.time(), open("f")  # rdurable: ignore[io]  # finding: clock
        # rdurable: ignore[clock]
        time.time()
        print(
            time.time(),
        )  # rdurable: ignore
        print("# rdurable: ignore", time.time())  # finding: clock
        for item in items:  # rdurable: ignore
            time.time()  # finding: clock
    """,
}

MODULES = {
    "aliases": """
        import os.path
        import os
        import rdurable as rd
        import time as t
        from datetime import datetime as dt
        from os import environ as env
        from rdurable import workflow as durable
        from .random import choice
        clock = t.monotonic
        STARTED = t.time()
        MODE = env["MODE"]

        @rd.workflow(name="a")
        async def a(c, /):
            from uuid import uuid4 as new_id
            dt.utcnow()  # finding: clock
            clock()  # finding: clock
            env["MODE"]  # finding: environment
            os.getcwd()  # finding: environment
            new_id()  # finding: random
            await c.sleep(5)  # finding: bare-sleep
            return STARTED, MODE, choice([1])

        @durable
        async def b(wf, ctx):
            await wf.sleep(5)  # finding: bare-sleep
            await ctx.sleep(5)

        async def c(run):
            await run.sleep(5)  # finding: bare-sleep
        registered = durable(version=2)(c)
    """,
    "helpers": """
        import functools, time, click, rdurable
        from rdurable import Context

        def stamp():
            return deeper()
        def deeper():
            return time.time() or stamp()  # finding: clock
        async def untyped(n, *, run):
            await run.sleep(5)  # finding: bare-sleep
        async def typed(c: "Context"):
            time.time()  # finding: clock
        class Mailer:
            async def send(self, c: rdurable.Context):
                await c.sleep(5)  # finding: bare-sleep
        def step_that_logs(ctx: Context):
            ctx.log.info("at %s", time.time())
            shared(ctx)
        def shared(ctx: Context):
            return time.time()
        def bound_step(ctx: Context, n):
            return time.time()
        def command(ctx: click.Context):
            return time.time()

        @rdurable.workflow
        async def flow(ctx):
            stamp()
            await untyped(1, run=ctx)
            await ctx.step(step_that_logs, ctx)
            await ctx.step("bound", functools.partial(bound_step, ctx, n=1))
    """,
    "another library's workflow": """
        import time
        from other import workflow

        @workflow
        async def flow(ctx):
            await ctx.sleep(time.time())
    """,
}


def workflow(body):
    return HEADER + textwrap.indent(textwrap.dedent(body), "    ")


def assert_marked(source):
    lines = enumerate(source.splitlines(), 1)
    marked = [(n, rule) for n, line in lines for rule in re.findall(r"# finding: (\S+)", line)]
    assert [(found.line, found.rule) for found in lint_source(source, "app.py")] == marked


@pytest.mark.parametrize("case", BODIES)
def test_workflow_body(case):
    assert_marked(workflow(BODIES[case]))


@pytest.mark.parametrize("case", MODULES)
def test_module(case):
    assert_marked(textwrap.dedent(MODULES[case]))


def test_a_finding_says_where_what_and_how_to_fix():
    message = "ctx.sleep(30) has no unit, and a bare number means milliseconds."
    fix = 'Write the unit: ctx.sleep("30s") or ctx.sleep("30ms").'
    assert lint_source(workflow("await ctx.sleep(30)"), "app.py") == [
        Finding("app.py", 8, "bare-sleep", message, fix)
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    first = "# coding: latin-1\n" if encoding == "latin-1" else "# plain\n"
    source = first + workflow("open('café')  # rdurable: ignore\ntime.time()\n")
    path = tmp_path / "app.py"
    path.write_text(source, encoding=encoding, newline=newline)
    assert [(f.path, f.line, f.rule) for f in lint_file(path)] == [(str(path), 10, "clock")]


@pytest.mark.parametrize(
    "source", ["def f(:", b"\n\n'caf\xe9'", "x = 1".encode("utf-16"), b"# coding: nope", b"x\0"]
)
def test_what_python_would_not_run_is_a_syntax_error(source):
    with pytest.raises(SyntaxError) as caught:
        lint_source(source, "app.py")
    assert caught.value.filename == "app.py"


def test_the_file_is_not_run(tmp_path):
    path = tmp_path / "app.py"
    path.write_text("import missing_module\nraise SystemExit\n" + workflow("time.time()"))
    assert [found.rule for found in lint_file(path)] == ["clock"]


def test_the_manual_shows_real_findings_and_lists_every_rule():
    page = (ROOT / "docs/determinism.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    for block in blocks:
        assert_marked(block)
    tested = set(re.findall(r"# finding: (\S+)", "\n".join(BODIES.values())))
    assert set(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) == tested


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.py")), ids=lambda path: path.name)
def test_the_examples_are_clean(path):
    assert lint_file(path) == []
