"""Runs the Python examples of the README and of each page of the manual."""

import ast
import asyncio
import inspect
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

import rdurable
from tests.support import PARTITIONS

ROOT = Path(__file__).parent.parent
FENCE = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block is padded to its place in the page, so that a traceback points at the right line."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        for match in FENCE.finditer(text)
    ]


@pytest.fixture
def run_page(redis_url, namespace, tmp_path, monkeypatch):
    """Runs a page's blocks in order, as one script that may await at its top level."""
    monkeypatch.setenv("RDURABLE_URL", redis_url)
    monkeypatch.setenv("RDURABLE_NAMESPACE", namespace)
    monkeypatch.chdir(tmp_path)

    def run_page(page):
        script = ModuleType("__main__")
        with monkeypatch.context() as patch, asyncio.Runner() as runner:
            patch.setitem(sys.modules, "__main__", script)
            try:
                for block in blocks(page):
                    code = compile(block, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                    # A block that awaits nothing runs outside the loop, and so may call asyncio.run.
                    result = eval(code, vars(script))
                    if code.co_flags & inspect.CO_COROUTINE:
                        runner.run(result)
            finally:
                for value in list(vars(script).values()):
                    if isinstance(value, rdurable.Engine):
                        runner.run(value.close())
                        value.sync.close()

    return run_page


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(run_page, page):
    if page.stem == "sharing" and PARTITIONS > 1:
        pytest.skip("one partition only: its example shows turns, which are exact within a partition")
    run_page(page)


def test_a_wrong_example_fails_at_its_line(run_page, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\nx = asyncio.run(asyncio.sleep(0, 1))\n```\n\n"
        "- In a list:\n  ```python\n  assert await asyncio.sleep(0, x) == 2\n  ```\n"
    )
    with pytest.raises(AssertionError) as caught:
        run_page(page)
    assert (caught.traceback[-1].path, caught.traceback[-1].lineno + 1) == (page, 8)
