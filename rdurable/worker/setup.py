"""What a worker was made with. It outlasts the worker's sessions."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from pydantic_core import to_json

from ..model.settings import Settings
from ..runtime.definitions import Workflow, stored_expiry
from ..runtime.updates import PREFIX, validator_for
from .hooks import Hooks
from .processes import Processes


@dataclass(eq=False)
class Setup:
    settings: Settings
    hooks: Hooks
    concurrency: int
    thread_count: int
    interval: float  # seconds between looks at the timers
    workflows: dict[tuple[str, int], Workflow[Any, Any]] = field(default_factory=dict)  # by name and version
    deps: Any = None  # what the lifespan gave
    processes: Processes = field(init=False)  # made anew each time that the worker starts

    def add(self, workflow: Workflow[Any, Any]) -> None:
        for each in (workflow, validator_for(workflow)):
            self.workflows[each.name, each.version] = each

    def definitions(self) -> dict[str, dict[str, Any]]:
        """What Redis is told of the highest version of each workflow."""
        definitions = {}
        for (name, _), workflow in sorted(self.workflows.items()):
            if not name.startswith(PREFIX):
                definition = {"retention": stored_expiry(self.settings.retention), **workflow.definition}
                if (failed := self.settings.failed_retention) is not None:
                    definition["failed_retention"] = _longer(failed, workflow.definition.get("retention", 0))
                digest = blake2b(to_json(definition), digest_size=8).hexdigest()
                definitions[name] = {**definition, "digest": digest}
        return definitions


def _longer(one: int, other: int) -> int:
    """Of two retentions as they are stored, where False is for ever."""
    return False if one is False or other is False else max(one, other)


RUNNING: set[Setup] = set()  # those of the workers that are running in this process
