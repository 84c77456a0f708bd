"""A commit: everything that a run's owner writes, fenced by its claim. lua/ops/commit.lua applies it."""

from typing import Literal, NamedTuple, TypeAlias

from pydantic_core import to_json

from .records import Entry

# What is to become of the run. "busy": it is executing. "idle": it is suspended and warm.
# "park": it is suspended, and its owner lets go. "release": it has work left, for any worker.
Standing: TypeAlias = Literal["busy", "idle", "park", "release"]


class Spare(NamedTuple):
    """What a worker says of its room, beyond the slots that Redis counts."""

    crowd: int  # about how many of its steps are waiting to begin
    # For how many more runs it has "threads" and "processes". Among partitions, also the slots "withheld"
    # from this one, and whether this one may send "suspects".
    places: dict[str, int]


def encode(
    run_id: str,
    claim: str,
    count: int,
    arrived: int,
    proof: Entry | None,
    seen: int | None,
    standing: Standing,
    commands: list[bytes],
) -> bytes:
    """Give the operation as JSON, with commands that are JSON already.

    `count` numbers the commits of one claim. `arrived` is the number of the last change that has reached
    the owner, and `seen` that of the last outcome which the code has been given. `proof` is an outcome
    that the owner has. If Redis lacks it, a failover has lost writes and the run replays.
    """
    head = [
        "commit",
        run_id,
        claim,
        count,
        arrived,
        (proof["name"], proof["n"], proof["ended"]) if proof else False,
        False if seen is None else seen,
        standing,
    ]
    return b"%b,[%b]]" % (to_json(head)[:-1], b",".join(commands))
