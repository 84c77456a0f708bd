"""Integrations with other libraries. Each needs its extra, and is loaded only when imported."""
