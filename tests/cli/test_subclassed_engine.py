"""An application's own subclass of Engine is the one that the command line serves."""

import rdurable
from rdurable.cli import apps
from tests.support import internals


class Small(rdurable.Engine):
    def __init__(self, size):
        super().__init__(namespace="own")
        self.size = size

    def worker(self, *args, **options):
        return super().worker(self.size)


@rdurable.workflow
async def idle(ctx): ...


def test_another_namespace_keeps_the_overrides_and_leaves_the_original_alone():
    own = Small(3)
    internals(own).workflows["idle", 1] = idle
    assert own.sync._target is own
    moved = apps.variant(own, namespace="other")
    setup = moved.worker().setup
    assert (setup.concurrency, setup.settings.namespace) == (3, "other")
    assert moved.sync._target is moved
    assert internals(own).settings.namespace == "own"
