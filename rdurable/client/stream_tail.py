"""The end of a run's stream as text, for the dashboard."""

from dataclasses import dataclass

from pydantic_core import from_json

from ..model.minted import hide
from .core import Client

_TAIL_BYTES = 64 * 1024
_NAMES = 20


@dataclass(frozen=True)
class Passage:
    """What one step, or the workflow's body, emitted in one generation."""

    generation: int
    step: str | None
    text: str


@dataclass(frozen=True)
class Tail:
    names: list[str]
    name: str
    passages: list[Passage]
    is_cut: bool  # earlier text is left out
    unreadable: str | None  # why some chunks are missing, such as "encrypted"


async def tail(client: Client, run_id: str, name: str | None) -> Tail | None:
    """The newest chunks that no reset has made void. None if the run has emitted nothing."""
    streams = client.store().streams
    if not (names := (await streams.names(run_id, _NAMES))[:_NAMES]):
        return None
    name = name or ("default" if "default" in names else names[0])
    entries = await streams.tail(run_id, name, _TAIL_BYTES)
    # Steps that run together take turns in the stream, and each is to be read by itself.
    texts: dict[tuple[int, str | None], list[str]] = {}
    unreadable = None
    for entry in entries:
        if entry.reset:
            texts.pop((entry.generation, entry.reset), None)
        chunks = await streams.chunks_to_show(entry)
        if isinstance(chunks, str):
            unreadable = chunks
            continue
        for step, chunk in chunks:
            texts.setdefault((entry.generation, step), []).append(_as_text(chunk))
    # Before it is cut, or the rest of a secret would not be recognised.
    whole = {source: hide("".join(parts)) for source, parts in texts.items()}
    has_earlier = bool(entries) and not entries[0].previous.startswith("0-")
    return Tail(
        sorted({*names, name}),
        name,
        [Passage(*source, text[-_TAIL_BYTES:]) for source, text in whole.items()],
        has_earlier or any(len(text) > _TAIL_BYTES for text in whole.values()),
        unreadable,
    )


def _as_text(chunk: str) -> str:
    """Text runs on, and any other value is a line of JSON."""
    return str(from_json(chunk)) if chunk.startswith('"') else f"{chunk.strip()}\n"
