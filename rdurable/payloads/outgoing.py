"""Which fields of a commit's commands hold what users gave, and so are sealed."""

from typing import Any, cast

from ..protocol import commands
from ..protocol.commands import Command
from ..protocol.records import WORDS, Entry
from .layer import Payloads, Upload

# Each of these holds JSON, in whichever command or arguments of a call it is found.
# A minted secret's `output` is not one: Lua reads it, and the secret is part of a key anyway.
_COMMAND_VALUES = ("text", "input", "error")
_ARGUMENT_VALUES = ("input", "payload", "value", "request", "state", "reply")


def seal_command(payloads: Payloads, command: Command, uploads: list[Upload]) -> Command:
    """Give the command as it is to be sent, once `uploads` are stored."""
    if isinstance(command, commands.BeginCall):
        entry = _seal_fields(payloads, dict(command.entry), ("match",), uploads)
        for field in WORDS:
            if field in entry:  # a link outlives a retry only if Lua finds that the question is the same
                entry[field] = payloads.seal_words(entry[field], comparable=True)
        args = _seal_fields(payloads, dict(command.args), _ARGUMENT_VALUES, uploads)
        return commands.BeginCall(cast(Entry, entry), args)
    if isinstance(command, commands.Log):
        return commands.Log([(level, cast(str, payloads.seal_words(line))) for level, line in command.lines])
    return type(command)(**_seal_fields(payloads, command._asdict(), _COMMAND_VALUES, uploads))


def _seal_fields(
    payloads: Payloads, fields: dict[str, Any], names: tuple[str, ...], uploads: list[Upload]
) -> dict[str, Any]:
    for name in names:
        if isinstance(fields.get(name), str):
            fields[name] = payloads.seal_now(fields[name], uploads)
    return fields
