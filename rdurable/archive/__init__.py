"""Ended runs in SQLite or PostgreSQL. Only a process that has the `archive` setting imports this."""

from importlib.util import find_spec

if not find_spec("sqlalchemy"):
    raise ImportError("the archive setting needs an extra: pip install 'rdurable[archive]'")
