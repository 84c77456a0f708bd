"""The options of `rdurable worker`, which a supervisor also hands to its processes."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Option

from .base import SHARED, Url


@dataclass(frozen=True)
class WorkerOptions:
    concurrency: Annotated[int, Option(min=1, metavar="N", help="Runs, and steps, at once.")] = 1000
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="Threads for steps that are not async. Default: 64.")
    ] = None
    process_pool: Annotated[
        int | None,
        Option(min=1, metavar="N", help='Processes for steps with executor="process". Default: one a core.'),
    ] = None
    queue: Annotated[list[str] | None, Option(metavar="NAME", help="Serve only this queue. May repeat.")] = (
        None
    )
    interval: Annotated[str, Option(metavar="DURATION", help="Longest gap between timer checks.")] = "1s"
    drain_timeout: Annotated[str, Option(metavar="DURATION", help="Time for steps to end at a stop.")] = "30s"
    log_format: Annotated[Literal["text", "json"], Option(metavar="FORMAT", help="text or json.")] = "text"
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        Option(metavar="LEVEL", case_sensitive=False, help="debug, info, warning or error."),
    ] = "info"
    metrics_port: Annotated[
        int | None,
        Option(
            min=1, max=65535, metavar="PORT", help="Serve Prometheus metrics, from here up: a port a process."
        ),
    ] = None
    metrics_host: Annotated[str, Option(metavar="HOST", help="Where metrics are served.")] = "127.0.0.1"
    url: Url = None
    namespace: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="May repeat. Default: $RDURABLE_NAMESPACE, else 'default'.",
            rich_help_panel=SHARED,
        ),
    ] = None
