"""Spares a worker the garbage collector's walks through all that the program has imported.

Runs come and go fast enough to cause a full collection every second or so, which would take 30 ms or more.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def imports_frozen() -> Iterator[None]:
    """Have the collector pass over the objects that exist now. For a program whose main job is a worker."""
    gc.collect()  # or what is garbage already would stay
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
