"""What a session lends to the runs that it owns, and to their attempts."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

from ..payloads.layer import Payloads
from ..store.worker import WorkerStore
from .ahead import RedisClock
from .committer import WriteBehind
from .gate import Gate
from .lease import Lease
from .room import Room
from .setup import Setup
from .threads import Threads
from .turns import Turns
from .warm import WarmRuns


@dataclass(slots=True)
class Services:
    worker_id: str
    setup: Setup
    store: WorkerStore
    payloads: Payloads
    lease: Lease
    turns: Turns
    warm: WarmRuns
    write_behind: WriteBehind
    threads: Threads
    step_slots: Gate
    room: Room
    loop: asyncio.AbstractEventLoop
    task: asyncio.Task[Any]  # the worker's own
    context: Context  # steps see the context variables that the lifespan set
    ask_for_snapshot: Callable[[str, str], None]  # takes a run's id and claim
    report: Callable[[BaseException], bool]  # logs an error, and says whether the session goes on
    spawn: Callable[[Coroutine[Any, Any, None]], None]  # runs it for as long as the session lasts
    keeps_warm: bool
    draining: bool = False
    clock: RedisClock = field(default_factory=RedisClock)
    unwinding: set[asyncio.Task[None]] = field(default_factory=set)  # stopped attempts that have yet to end
