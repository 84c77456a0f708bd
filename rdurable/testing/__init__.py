"""Tools for testing workflows."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rdurable.testing.histories import replay
    from rdurable.testing.kit import Kit
    from rdurable.testing.local_redis import LocalRedis

__all__ = ["Kit", "LocalRedis", "replay"]

# Pytest imports this package in every project that has rdurable installed, so names load on first use.
_MODULES = {"Kit": "kit", "LocalRedis": "local_redis", "replay": "histories"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
