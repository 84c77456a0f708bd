"""The replay check raises no false alarm, whatever the program and wherever its run stands."""

from copy import deepcopy
from unittest.mock import patch

from hypothesis import given, settings

from rdurable.runtime.replay import History, compare
from tests.runtime import test_replay_property as model
from tests.runtime.programs import as_workflow, programs


@settings(max_examples=60)
@given(programs, model.moves)
def test_unchanged_code_differs_in_nothing(program, moves):
    def check_instead(program, store, live):
        record = {**deepcopy(store.record), "entries": len(store.journal)}
        history = History(record, "null", deepcopy(list(store.journal.values())))
        decisions = []
        assert compare(as_workflow(program, decisions), history, model.SETTINGS) == []
        assert decisions == live.decisions
        return decisions

    with patch.object(model, "replay", check_instead):
        model.check(program, moves)
