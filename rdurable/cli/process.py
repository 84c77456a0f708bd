"""One worker process: a worker per namespace, which drain on a signal or when their supervisor lets go."""

import asyncio
import json
import logging
import os
import signal
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..client.core import internals
from ..client.engine import Engine
from ..model.errors import RDurableError
from ..model.settings import redact
from ..runtime.updates import PREFIX
from ..worker.collector import imports_frozen
from ..worker.worker import Worker
from . import apps, logs
from .base import blame, reporting, run_program
from .worker_options import WorkerOptions

log = logging.getLogger("rdurable.cli")


def until_stopped(
    work: Coroutine[Any, Any, None], force: Callable[[], object] = lambda: os._exit(130)
) -> None:
    """Run `work`, and cancel it at SIGTERM, SIGHUP or Ctrl-C. Ctrl-C after that calls `force`."""
    loop = (import_module("uvloop") if find_spec("uvloop") else asyncio).new_event_loop()
    task, stopping = loop.create_task(work), False

    # Not the loop's own handlers: those would never run under a step that blocks it.
    def on_signal(number: int, _: object) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            loop.call_soon_threadsafe(task.cancel)
            if number == signal.SIGINT:
                loop.call_soon_threadsafe(log.info, "Stopping. Press Ctrl-C again to stop at once.")
        elif number == signal.SIGINT:
            force()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup has it ignored
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        # asyncio.run would end by waiting for the threads of `asyncio.to_thread`, which may never finish.
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        loop.close()


def prepare(app: str, options: WorkerOptions) -> list[tuple[Engine, Worker]]:
    engine = apps.load(app, options.url)
    names = dict.fromkeys(options.namespace or [internals(engine).settings.namespace])
    return [
        (
            each,
            each.worker(
                options.concurrency,
                options.threads,
                options.queue,
                interval=options.interval,
                drain_timeout=options.drain_timeout,
                process_pool=options.process_pool,
            ),
        )
        for each in [apps.variant(engine, namespace=name) for name in names]
    ]


def work(app: str, options: WorkerOptions) -> None:
    workers = prepare(app, options)
    if options.metrics_port is not None:
        from ..telemetry.metrics import serve_metrics

        try:
            serve_metrics(options.metrics_port, options.metrics_host)
        except OSError as error:
            address = f"{options.metrics_host}:{options.metrics_port}"
            raise RDurableError(f"cannot serve metrics on {address}: {error.strerror}.") from None

    async def serve_all() -> None:
        async with asyncio.TaskGroup() as group:
            for engine, worker in workers:
                group.create_task(_serve(engine, worker))

    with imports_frozen():
        until_stopped(serve_all())
    log.info("Worker %d stopped.", os.getpid())


async def _serve(engine: Engine, worker: Worker) -> None:
    names = ", ".join(sorted({name for name, _ in worker.setup.workflows if not name.startswith(PREFIX)}))
    settings = internals(engine).settings
    url, namespace = redact(settings.url), settings.namespace
    slow = announce_wait(engine)
    try:
        async with worker:
            slow.cancel()
            log.info("Worker %d is ready at %s, namespace %s, for: %s", os.getpid(), url, namespace, names)
            await worker.stopped()
    except RDurableError:
        raise
    except Exception as error:  # from the lifespan
        raise RDurableError(f"the worker failed: {blame(error)}") from None
    finally:
        slow.cancel()


def announce_wait(engine: Engine) -> asyncio.TimerHandle:
    """Unless cancelled, break the silence of a start that takes long."""
    url = redact(internals(engine).settings.url)
    return asyncio.get_running_loop().call_later(2, log.info, "Still starting. Is Redis running at %s?", url)


def _supervised() -> None:
    """Take orders from standard input, and drain when it closes, which it does if the supervisor dies too."""
    orders = os.fdopen(os.dup(0), "rb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a step's subprocess must not wait on the pipe
    app, fields = json.loads(orders.readline())
    options = WorkerOptions(**fields)

    def follow() -> None:
        orders.read()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow, daemon=True).start()
    logs.configure(options.log_format, options.log_level)
    with reporting():
        work(app, options)


if __name__ == "__main__":
    run_program(_supervised)
