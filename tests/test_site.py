"""`make docs` checks that links lead somewhere. This checks that something leads to every page."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("contents", ["mkdocs.yml", "README.md"])
def test_every_page_is_listed(contents):
    text = (ROOT / contents).read_text(encoding="utf-8")
    pages = [f"docs/{page.name}" for page in ROOT.glob("docs/*.md")]
    assert pages and [page for page in pages if page not in text] == []
