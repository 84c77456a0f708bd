"""Finds the servers that hold a namespace's partitions, to put a question to each of them once."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from ..model.errors import RDurableError, StoreUnavailableError
from ..model.missing import note_missing
from ..model.settings import Settings
from .connect import connect_async
from .link import ask_first_partition, patience
from .refusals import FAULTS, UnlearnedPartitionsError, unavailable
from .script import prefix_of

T = TypeVar("T")

Command = Callable[..., Awaitable[Any]]


async def ask_each_node(
    settings: Settings, ask: Callable[[Command, str], Awaitable[T]], timeout: float
) -> dict[str, T]:
    """The answers by address. `ask` gets a connection of its own, and the prefix of a partition there.

    The partitions of a node that is down are noted as missing. If all nodes are down, it raises.
    """
    is_cluster = "+cluster" in settings.url.partition("://")[0].lower()
    if is_cluster and not settings.partitions:
        settings = await _with_partitions(settings, min(timeout, patience(settings)))
    addresses: dict[int, str] = {}  # by partition
    answers: dict[str, T] = {}
    problems: list[StoreUnavailableError] = []

    async def visit(partition: int) -> None:
        prefix = prefix_of(settings, partition)
        try:
            async with AsyncExitStack() as stack, asyncio.timeout(timeout):
                node: Any = await connect_async(
                    settings.url, prefix, patience(settings), settings.credentials
                )
                stack.push_async_callback(node.disconnect, nowait=True)

                async def command(*args: Any) -> Any:
                    await node.send_command(*args)
                    return await node.read_response()

                address = f"{node.host}:{node.port}" if is_cluster else ""
                is_new = address not in addresses.values()
                addresses[partition] = address
                if is_new:
                    answers[address] = await ask(command, prefix)
        except FAULTS as problem:
            problems.append(unavailable(settings, problem))

    partitions = range(settings.partition_count if is_cluster else 1)
    await asyncio.gather(*map(visit, partitions))
    if not answers:
        raise problems[0]
    if problems:
        note_missing([partition for partition in partitions if addresses.get(partition) not in answers])
    return dict(sorted(answers.items()))


async def _with_partitions(settings: Settings, timeout: float) -> Settings:
    """It only reads. Where the script cannot run, the first partition's node is still worth a look."""
    try:
        await ask_first_partition(settings, False, time.monotonic() + timeout)
    except UnlearnedPartitionsError as error:
        return settings.with_partitions(error.stored)
    except RDurableError:
        pass
    return settings
