import rdurable


async def test_the_kit_applies_middleware_around_a_mock(durable):
    steps = []

    class Tenancy(rdurable.Middleware):
        def before_start(self, metadata):
            metadata["tenant"] = "acme"

        def around_step(self, step):
            steps.append((step.name, step.metadata))
            return super().around_step(step)

    @rdurable.workflow
    async def flow(ctx):
        return await ctx.step("charge", lambda: "real")

    durable.use_middleware(Tenancy())
    durable.mock_step("charge", returns="mocked")
    assert await durable.run(flow) == "mocked"
    assert steps == [("charge", {"tenant": "acme"})]
