"""Follows the tutorial from its first file on: saves what it saves, and types what it types."""

import asyncio
import re
import shlex
import sys
from pathlib import Path
from subprocess import PIPE

from tests.support import eventually

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
FENCE = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def shows(output, expected):
    """Spacing is free, and an ellipsis stands for anything."""
    pieces = (r"\s+".join(map(re.escape, piece.split())) for piece in expected.split("…"))
    return re.search(".*".join(pieces), output, re.DOTALL)


async def test_the_tutorial_goes_as_written(cli, launch):
    workers = []

    async def enter(command, expected):
        match shlex.split(command):
            case ["rdurable", *arguments, "2>>", _, "&"]:
                workers.append(await launch(*arguments, RDURABLE_LEASE="1s"))
            case ["kill", "-9", "$!"]:
                workers[-1].process.kill()
                await workers[-1].process.wait()
            case ["kill", "$!"]:
                workers[-1].process.terminate()
                await workers[-1].process.wait()
            case ["rdurable", "show", run]:

                async def has_caught_up():  # a reader types more slowly than a worker works
                    return shows((await cli("show", run)).out, expected)

                await eventually(has_caught_up)
            case ["rdurable", *arguments]:
                printed = (await cli(*arguments)).out
                assert shows(printed, expected), printed
            case ["python", script]:
                process = await asyncio.create_subprocess_exec(sys.executable, script, stdout=PIPE)
                assert (await process.communicate())[0].decode() == expected
            case ["cat", name]:
                assert Path(name).read_text() == expected
            case _:
                raise AssertionError(f"this test cannot type {command!r}")

    for language, name, text in FENCE.findall(PAGE.read_text(encoding="utf-8")):
        if language == "python":
            Path(name).write_text(text)
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            Path(name).write_text(Path(name).read_text().replace(old, new))
        elif language == "console":
            for exchange in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                await enter(*exchange.split("\n", 1))
    assert [worker.process.returncode for worker in workers] == [-9, 0, 0]
