"""What a newcomer gets wrong is refused with the fix."""

import pytest

import rdurable


async def one():
    return 1


@rdurable.workflow
async def double(ctx, n: int) -> int:
    return 2 * n


@pytest.mark.parametrize("keep_warm", ["60s"])
@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda ctx: ctx.step(one, retries=3, retry_if=ConnectionError), "isinstance"),
        (lambda ctx: ctx.step(one, retry=2), "Did you mean 'retries'"),
        (lambda ctx: ctx.step(double, 1), "ctx.child(double, input)"),
        (lambda ctx: double(ctx, 1), "ctx.child(double, input)"),
        (lambda ctx: ctx.child(double, "x"), "the input of double"),
    ],
)
async def test_a_mistake_in_a_body_names_its_fix(serve, mistake, fix):
    @rdurable.workflow
    async def flow(ctx):
        await mistake(ctx)

    with pytest.raises(rdurable.RunFailedError) as caught:
        await (await serve(flow, double)).run(flow)
    assert fix in caught.value.message


def test_an_unknown_workflow_option_is_refused_with_the_nearest():
    with pytest.raises(TypeError, match="Did you mean 'version'"):
        rdurable.workflow(verison=2)(double.fn)


async def test_a_function_and_a_patch_name_may_be_keywords(serve):
    @rdurable.workflow
    async def flow(ctx):
        return [await ctx.step("first", fn=one), await ctx.patched("p", name="second")]

    run = await (await serve(flow)).start(flow)
    assert await run.result() == [1, True]
    assert [entry.name for entry in await run.journal()] == ["first", "second"]
