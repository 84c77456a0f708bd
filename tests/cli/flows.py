import rdurable

HOSTILE = "[bold]x[/nope] :smile: \x1b[2J\x9b\u202e\r"
DEFUSED = r"[bold]x[/nope] :smile: \x1b[2J\x9b\u202e\r"


@rdurable.workflow
async def echo(ctx, value=None):
    return value


@rdurable.workflow
async def waiter(ctx, token):
    return await ctx.wait_for_signal(token, label="from the warehouse")


def refuse(message):
    raise ConnectionError(message)


@rdurable.workflow
async def failing(ctx, message):
    await ctx.step("reserve", lambda: "shelf 7")
    await ctx.step("charge", refuse, message)
