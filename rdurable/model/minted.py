"""Minted secrets: webhook tokens and approval links. Their prefix lets every listing hide them."""

import re
import secrets

PREFIX = "rdurable-hook-"  # also in lua/prelude.lua
_SECRET = re.compile(PREFIX + "[0-9a-f]{32}")


def mint() -> str:
    return PREFIX + secrets.token_hex(16)


def hide(text: str) -> str:
    return _SECRET.sub(PREFIX + "hidden", text)
