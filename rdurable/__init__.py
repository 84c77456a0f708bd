"""Durable workflows for Python that need nothing but Redis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:
    # Loaded on first use, so that `rdurable --help` and the pytest plugin start without the engine.
    def __getattr__(name: str) -> Any:
        if name in ("telemetry", "testing", "web"):
            return import_module(f".{name}", __name__)
        if name == "__all__" or not (name.startswith("_") or name == "cli"):
            api = import_module("._api", __name__)
            globals().update({each: getattr(api, each) for each in ["__all__", *api.__all__]})
        if name not in globals():
            raise AttributeError(f"module 'rdurable' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
