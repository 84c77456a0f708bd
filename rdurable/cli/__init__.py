"""The `rdurable` command. Its modules import the engine only inside functions, so `--help` is quick."""

# isort: off
from . import work, demo, read, find, stream, send, steer, registry, limits, blobs, archive, checks  # noqa: F401  (in the order of --help)
from .base import app, run_program

__all__ = ["main"]


def main() -> None:
    run_program(lambda: app(prog_name="rdurable"))
