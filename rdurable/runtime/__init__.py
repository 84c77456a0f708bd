"""Workflow definitions and their execution. Takes journal entries in, gives commands out, and does no I/O."""
