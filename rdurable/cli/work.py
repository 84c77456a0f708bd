"""The commands that keep running: worker, dev and serve."""

import asyncio
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..model.durations import to_ms
from ..model.errors import RDurableError
from .base import App, Target, command, need
from .worker_options import WorkerOptions

if TYPE_CHECKING:
    from ..client.engine import Engine

PANEL = "Run"
_WEB = ("fastapi", "jinja2", "prometheus_client", "python_multipart", "uvicorn")

Port = Annotated[int, Option("--port", min=1, max=65535, metavar="PORT", help="The dashboard's port.")]
Token = Annotated[
    str | None,
    Option("--token", metavar="SECRET", envvar="RDURABLE_TOKEN", help="What callers must present."),
]


@command(PANEL, "dev app.py")
def dev(app: App, target: Target, port: Port = 8000, token: Token = None) -> None:
    """Develop with Redis, a reloading worker and the dashboard.

    If nothing listens at a local URL, Redis is started there, with its data in .rdurable/.
    """
    need("dev", "dev", "watchfiles", *_WEB)
    from ..client.core import internals
    from . import apps, logs, process, supervisor

    logs.configure("text")
    # Bytecode is matched to its source by the second, so it could hide a quick edit.
    sys.dont_write_bytecode = True
    engine = apps.load(app, target.url, target.namespace)
    settings = internals(engine).settings
    env = {"RDURABLE_PUBLIC_URL": f"http://127.0.0.1:{port}", **os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    options = WorkerOptions(url=target.url, namespace=[settings.namespace], drain_timeout="2s")
    workers = supervisor.Supervisor(app, options)
    here = Path.cwd()
    folders = {here} | {file.parent for file in apps.sources(engine) if not file.is_relative_to(here)}

    async def develop() -> None:
        async with engine, asyncio.TaskGroup() as group:
            await engine.stats()
            group.create_task(_web(engine, "127.0.0.1", port, token))
            group.create_task(workers.reload(folders, env))

    with supervisor.redis_unless_listening(settings.url, Path(".rdurable")):
        process.until_stopped(develop(), workers.kill)


@command(PANEL, "worker app.py", "worker shop.flows:engine --processes 4 --log-format json")
def worker(
    app: App,
    options: WorkerOptions,
    processes: Annotated[
        int | None, Option(min=1, max=1024, metavar="N", help="Run N processes, and restart any that die.")
    ] = None,
) -> None:
    """Execute APP's workflows until stopped.

    SIGTERM or Ctrl-C lets steps finish and hands the runs back. A second Ctrl-C stops at once.
    """
    to_ms(options.interval, "--interval")
    to_ms(options.drain_timeout, "--drain-timeout")
    if options.metrics_port:
        need("otel", "--metrics-port", "prometheus_client")
        if options.metrics_port + (processes or 1) > 2**16:
            raise ValueError(f"--metrics-port leaves no room for {processes} ports. Choose a lower one.")
    from . import logs, process, supervisor

    logs.configure(options.log_format, options.log_level)
    if processes is None:
        return process.work(app, options)
    engine, _ = process.prepare(app, options)[0]
    workers = supervisor.Supervisor(app, options)
    process.until_stopped(workers.keep(processes, engine), workers.kill)


@command(PANEL, "serve", "serve --host 0.0.0.0 --token SECRET")
def serve(
    target: Target,
    host: Annotated[
        str, Option("--host", metavar="HOST", help="Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Port = 8000,
    token: Token = None,
) -> None:
    """Serve the HTTP API and the dashboard."""
    need("web", "serve", *_WEB)
    from ..client.engine import Engine
    from . import logs, process

    async def serving() -> None:
        async with Engine(target.url, namespace=target.namespace) as engine:
            await _web(engine, host, port, token)

    logs.configure("text")
    process.until_stopped(serving())


async def _web(engine: "Engine", host: str, port: int, secret: str | None) -> None:
    from ..web.server import serve
    from .process import log

    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    # The server binds before it first yields, so this is said only of an address that it has.
    told = asyncio.get_running_loop().call_soon(log.info, "The dashboard is at http://%s", address)
    try:
        await serve(engine, host, port, secret)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise RDurableError(f"cannot listen on {address}: {cause}. Choose another with --port.") from None
    finally:
        told.cancel()
