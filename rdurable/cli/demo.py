"""`rdurable demo`: an order survives the death of its worker."""

import asyncio
import os
import secrets
from collections import Counter
from contextlib import ExitStack
from typing import Annotated, Any

from typer import Option

from ..model.errors import RDurableError
from .base import command
from .output import draw, say, text
from .work import PANEL
from .worker_options import WorkerOptions

_PATIENCE = 120  # seconds


@command(PANEL, "demo")
def demo(
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="Use this Redis, not a private one.")
    ] = None,
    namespace: Annotated[str, Option(metavar="NAME", help="Where to keep the run.")] = "demo",
) -> None:
    """Watch an order finish though its worker is killed midway."""
    from ..testing.local_redis import LocalRedis

    for name in [name for name in os.environ if name.upper().startswith("RDURABLE_")]:
        del os.environ[name]  # the settings of a real application have no place here
    with ExitStack() as stack:
        if url is None:
            url = stack.enter_context(LocalRedis()).url
            _tell("redis", f"runs privately at {url}, and syncs every write")
        try:
            asyncio.run(asyncio.wait_for(_play(url, namespace), _PATIENCE))
        except TimeoutError:
            raise RDurableError(f"the demo did not finish in {_PATIENCE} seconds.") from None


def _tell(who: str, what: str, style: str = "") -> None:
    say(text(f"{who:>8}", "bold cyan" if who.startswith("worker") else "bold"), "", text(what, style))


async def _play(url: str, namespace: str) -> None:
    from ..client.engine import Engine
    from .supervisor import Supervisor
    from .timeline import timeline

    options = WorkerOptions(url=url, namespace=[namespace], log_level="error")
    workers = Supervisor("rdurable.cli.demo_app", options)
    how: dict[str, Any] = {"stdout": asyncio.subprocess.PIPE, "env": {**os.environ, "RDURABLE_LEASE": "2s"}}
    executed: Counter[str] = Counter()

    async def relay(who: str, process: asyncio.subprocess.Process, lines: int) -> None:
        assert process.stdout
        for _ in range(lines):
            if not (line := await process.stdout.readline()):
                raise RDurableError(f"{who} of the demo ended early.")
            step, message = line.decode().rstrip().split("\t")
            executed[step] += 1
            _tell(who, f'step "{step}" {message}')

    async with Engine(url, namespace=namespace) as engine:
        order = f"order-{secrets.token_hex(2)}"
        run = await engine.start("checkout", order, run_id=order)
        _tell("client", f"starts {order}: reserve, charge, sleep, wait for a signal, ship")
        async with workers.process(**how) as first:
            await relay("worker A", first, 3)
            async for info in run.watch():
                if any(wait.kind != "step" for wait in info.waits):
                    _tell("worker A", "holds the run while it sleeps")
                    break
            first.kill()
            await first.wait()
            _tell("worker A", "is killed with SIGKILL", "bold red")
        delivery = await engine.signal(f"packed:{order}", "small box")
        _tell("client", f"signals packed:{order} with no worker alive: {delivery.status}")
        async with workers.process(**how) as second:
            _tell("worker B", "starts, and takes over when A's lease runs out")
            await relay("worker B", second, 1)
            _tell("client", f"gets the result: {await run.result()}", "green")
        say()
        draw(timeline(await run.journal()))
        if executed != {"reserve": 1, "charge": 2, "ship": 1}:
            raise RDurableError(f"a step was repeated: {dict(executed)}")
        say()
        say(f"The run {(await run.info()).status}. Worker B replayed the journal and repeated no step.")
