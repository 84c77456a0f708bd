"""Values of every size, and the workflow that carries them. Both ends tell the ledger each one's digest."""

import base64
import random
from hashlib import sha1

from pydantic_core import to_json

import rdurable

from . import ledger

LIMIT = 4 * 2**20  # the default max_payload_bytes
AWKWARD = 'é"\\\n😀'  # each grows when JSON is put inside JSON, or has more bytes than characters


def make(name, largest):
    """The same value for the same name. As JSON it takes 1 byte, `largest`, or any size between."""
    choices = random.Random(name)
    (size,) = choices.choices([1, largest, round(largest ** choices.random())], [1, 1, 8])
    if size == 1:
        return choices.randrange(10)
    room, awkward = size - len('""'), len(to_json(AWKWARD)) - len('""')
    copies = room // 4 // awkward
    return AWKWARD * copies + base64.b64encode(choices.randbytes(room)).decode()[: room - copies * awkward]


def note(kind, name, value):
    text = to_json(value)
    ledger.write(kind, name, len(text), sha1(text).hexdigest())
    return value


def pack(run_id, part, wrapping=0):
    """A run's id ends with the largest size. `wrapping` is the bytes that the caller will add."""
    name, largest = f"{run_id}/{part}", int(run_id.rpartition("/")[2])
    return note("packed", name, make(name, largest - wrapping))


def unpack(run_id, part, value):
    note("unpacked", f"{run_id}/{part}", value)


@rdurable.workflow(retention="5s")
async def echo(ctx, value):
    return value


@rdurable.workflow
async def courier(ctx, value):
    """Every pass notes what it is given, so a replay is checked as the first delivery is."""
    run_id = ctx.run_id
    unpack(run_id, "input", value)
    unpack(run_id, "step", await ctx.step("step", pack, run_id, "step"))
    unpack(run_id, "signal", signal := await ctx.wait_for_signal(run_id))
    unpack(run_id, "event", (await ctx.wait_for_event("parcel", {"run": run_id}))["value"])
    unpack(run_id, "signal", await (await ctx.start_child(echo, signal)).result())
    return pack(run_id, "result")
