"""The HTTP API and the dashboard. They need the `web` extra."""

from .app import create_app

__all__ = ["create_app"]
