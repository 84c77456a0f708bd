"""Workflows that emit, which worker processes and step processes can import."""

import asyncio
import multiprocessing
import time

import rdurable
from tests.processes import notes
from tests.support import eventually


async def say(words, stream="default"):
    for word in words:
        rdurable.emit(word, stream=stream)
        await asyncio.sleep(0)


def say_plainly(words):
    for word in words:
        rdurable.emit(word)


def say_and_fail_once(words):
    say_plainly(words)
    if rdurable.current_step().attempt == 1:
        raise ConnectionError


def say_and_wait(path):
    rdurable.emit("early")
    while not notes(path):
        time.sleep(0.005)


def say_and_fork():
    rdurable.emit("parent")
    child = multiprocessing.get_context("fork").Process(target=say_plainly, args=(["x" * 2**20] * 20,))
    child.start()
    child.join()
    return child.exitcode


async def say_half_until_told(path):
    await say(["one", "two"])
    await eventually(lambda: "go" in notes(path), 60)
    await say(["three"])


@rdurable.workflow
async def speaker(ctx, words: list):
    await ctx.step("say", say, words)


@rdurable.workflow
async def interrupted(ctx, path: str):
    rdurable.emit("hello")
    await ctx.step("say", say_half_until_told, path)


@rdurable.workflow
async def parrot(ctx):
    """Emits each list of words that it is signalled, until an empty one."""
    while words := await ctx.wait_for_signal(ctx.run_id):
        await ctx.step(say, words)


async def read(run, *args, **options):
    return [chunk async for chunk in run.stream(*args, **options)]


async def take(chunks, count):
    return [await anext(chunks) for _ in range(count)]


def shown(chunks):
    return [f"reset {chunk.step}" if chunk.reset else chunk.value for chunk in chunks]
