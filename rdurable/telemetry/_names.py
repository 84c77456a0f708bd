"""Names the spans of steps. A back end groups by name, so ids and counts must stay out of it."""

import re

_COUNTS = re.compile(r"#\d+|\[\d+\]")
_AUTOMATIC = re.compile(r"#\d+(\[\d+\])?$")
_WORDS = re.compile(r"[^\d@/]+")
_MOST_GIVEN = 20  # for one function of one workflow


class StepNames:
    def __init__(self) -> None:
        self._given: dict[tuple[str, str], set[str]] = {}

    def of(self, workflow: str, name: str, function: str) -> str:
        """The step's name without its counts, or else the function's, if the name seems to hold an id."""
        plain = _COUNTS.sub("", name)
        if _AUTOMATIC.search(name) and plain.endswith(function):
            return plain
        given = self._given.setdefault((workflow, function), set())
        if len(given) < _MOST_GIVEN and _WORDS.fullmatch(plain):
            given.add(plain)
        return plain if plain in given else function
