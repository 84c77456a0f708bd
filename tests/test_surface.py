"""The manual and the package agree on the public names, and the manual's links lead somewhere."""

import pkgutil
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

import rdurable

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", *MANUAL]
# Not the tail of a path, of a host name or of a longer dotted name.
DOTTED = re.compile(r"(?<![\w./-])rdurable(?:\.[A-Za-z_]\w*)+")
IMPORT = re.compile(r"from (rdurable[\w.]*) import (\w+(?:, \w+)*)")


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def code(page):
    return "\n".join(token.content for token in tokens(page) if token.type in ("fence", "code_inline"))


def anchors(page):
    """As GitHub makes them from headings."""
    found = set()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            words = "".join(each.content for each in heading.children)
            slug = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
            found.add(next(each for n in range(100) if (each := f"{slug}-{n}" if n else slug) not in found))
    return found


def dead_links(page):
    for token in tokens(page):
        if link := token.attrs.get("href") or token.attrs.get("src"):
            url = urlsplit(link)
            target = page.parent / unquote(url.path) if url.path else page
            if not url.scheme and not (
                target.exists() and (not url.fragment or url.fragment in anchors(target))
            ):
                yield link


def is_public(name):
    owner, _, last = name.rpartition(".")
    if owner == "rdurable":
        return last in (*rdurable.__all__, "contrib", "telemetry", "testing", "web", "__all__")
    if not is_public(owner) or last.startswith("_"):
        return False
    found = pkgutil.resolve_name(owner)
    if hasattr(found, "__all__"):
        return last in found.__all__
    return hasattr(found, last) or (hasattr(found, "__path__") and find_spec(name))


@cache
def labels():
    """The names of loggers and of span attributes, which look like Python names."""
    source = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("rdurable/**/*.py"))
    return set(re.findall(r'(?:getLogger\(|^ +)"(rdurable\.[a-z_.]+)"[):]', source, re.MULTILINE))


def unknown_names(page):
    names = set(DOTTED.findall(code(page))) - labels()
    names |= {f"{module}.{name}" for module, many in IMPORT.findall(code(page)) for name in many.split(", ")}
    return sorted(name for name in names if not is_public(name))


def test_every_exported_name_is_in_the_manual():
    written = set(re.findall(r"\w+", "\n".join(map(code, MANUAL))))
    assert [name for name in rdurable.__all__ if name not in written] == []


def test_every_name_in_the_manual_is_exported():
    assert {page.name: names for page in PAGES if (names := unknown_names(page))} == {}


def test_every_link_resolves():
    assert {page.name: links for page in PAGES if (links := [*dead_links(page)])} == {}


def test_a_wrong_page_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`, c\n# A b c\n[1](#a-b-c) [2](page.md#a-b-c-1) [3](#a) ![4](gone.png) [5](https://example.com)\n"
        "```python\n# a\nfrom rdurable.testing import replay, Clock\n"
        "rdurable.Engine.start, rdurable.Engine.begin, rdurable.Motor, rdurable.store.script\n```\n"
    )
    assert [*dead_links(page)] == ["#a", "gone.png"]
    wrong = ("Engine.begin", "Motor", "store.script", "testing.Clock")
    assert unknown_names(page) == [f"rdurable.{name}" for name in wrong]
