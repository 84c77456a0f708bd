"""Durable workflows for Python that need nothing but Redis."""
