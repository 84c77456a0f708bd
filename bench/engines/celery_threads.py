"""Celery as in celery.py, with 16 threads in each worker, so that several results can share an fsync."""

from bench.engines import celery
from bench.rig import Setup


async def serve(setup: Setup) -> None:
    celery.work(setup, "threads", 16)


class Client(celery.Client):
    """A rig starts the `serve` of its own module."""
