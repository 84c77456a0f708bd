"""Durable pydantic-ai agents. Install `rdurable[pydantic-ai]`."""

from .capability import RDurableDurability

__all__ = ["RDurableDurability"]
