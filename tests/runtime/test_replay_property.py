"""Any prefix of any journal replays to the decisions that produced it. No server takes part."""

import json
from collections import deque
from contextlib import ExitStack, closing
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rdurable.model.settings import load_settings
from rdurable.protocol import commands
from rdurable.protocol.records import FINAL
from rdurable.runtime.body import begin_pass
from tests.runtime.programs import as_workflow, programs

SETTINGS = load_settings()
ERROR = json.dumps({"type": "OSError", "message": "", "traceback": ""})


class Store:
    """As much of the Lua script as one run meets."""

    def __init__(self):
        self.record = {"id": "run", "generation": 1, "passes": 1, "began": 0, "stamp": "1", "seq": 0}
        self.journal = {}
        self.untaken = set()
        self.ending = None

    def open(self):
        return sorted(name for name, entry in self.journal.items() if "open" in entry)

    def number(self):
        self.record["seq"] += 1
        return self.record["seq"]

    def settle(self, name, succeeds):
        kind, n = self.journal[name]["kind"], self.number()
        entry = {"name": name, "kind": kind, "status": "COMPLETED", "n": n, "ended": 1000 * n, "attempts": 1}
        if kind == "step" and not succeeds:
            entry.update(status="FAILED", error=ERROR)
        elif kind != "sleep":
            entry.update({"output": json.dumps(name)} if succeeds else {"status": "TIMED_OUT"})
        if kind == "signal" and succeeds:
            entry["origin"] = {}
            self.untaken.add(name)
        self.journal[name] = entry
        return entry

    def commit(self, run, output):
        self.record["seen"] = run.seen
        for verb, what, *_ in (json.loads(commands.encode(command)) for command in output.commands):
            if verb == "call":
                assert what["name"] not in self.journal, "a wait was begun twice"
                self.journal[what["name"]] = {**what, "open": True}
            elif verb == "take":
                self.untaken.remove(what)
            elif verb == "abandon":
                entry = self.journal[what]
                assert "origin" not in entry or what in self.untaken, "a taken signal was given back"
                if "open" in entry or what in self.untaken:
                    self.journal[what] = {"name": what, "kind": entry["kind"], "status": "CANCELLED"}
                    self.untaken.discard(what)
            elif verb not in ("verdicts", "pins", "plan"):  # those are for a retry
                assert verb == "finish", what
                self.ending = what
        for call in output.to_attempt:
            assert self.journal.get(call.name, {"status": "RUNNING"})["status"] == "RUNNING", "a step reran"
            self.journal[call.name] = {"name": call.name, "kind": "step", "status": "RUNNING", "open": True}


class Pass:
    def __init__(self, program, store):
        self.decisions = []
        self.inbox = deque()
        record = {**deepcopy(store.record), "entries": len(store.journal)}
        # A hash gives its fields in no useful order.
        entries = [dict(store.journal[name]) for name in sorted(store.journal, reverse=True)]
        self.run = begin_pass(as_workflow(program, self.decisions), record, "null", entries, SETTINGS)

    def advance(self, store, messages=0):
        for _ in range(min(messages, len(self.inbox))):
            message = self.inbox.popleft()
            (self.run.receive if "name" in message else self.run.receive_record)(message)
        store.commit(self.run, self.run.advance())
        assert store.ending or not self.run.over, "unchanged code left a wait behind"

    def close(self):
        self.run.close()


def check(program, moves):
    """Execute the program, and after each move replay it from what is stored by then."""
    store, replays, moves = Store(), [], deque(moves)
    with ExitStack() as stack:
        live = stack.enter_context(closing(Pass(program, store)))
        live.advance(store)
        while not store.ending:
            assert store.open() or live.inbox, "nothing can wake the run"
            move, choice = moves.popleft() if moves else ("deliver" if live.inbox else "succeed", 0)
            if move in ("succeed", "fail") and (names := store.open()):
                live.inbox.append(dict(store.settle(names[choice % len(names)], move == "succeed")))
            elif move == "cancel" and "cancel" not in store.record:
                n = store.number()
                store.record["cancel"] = {"reason": "", "n": n, "at": 1000 * n}
                live.inbox.append(deepcopy(store.record))
            elif move == "crash":
                replays.append(live.decisions)
                live = stack.enter_context(closing(Pass(program, store)))
                live.advance(store)
            else:
                live.advance(store, 1 + choice % 3)
            if not store.ending:
                replays.append(replay(program, store, live))
    for decisions in replays:
        assert decisions == live.decisions[: len(decisions)], "a replay decided otherwise"
    assert store.ending == "cancelled" or any(path == "root" for path, *_ in live.decisions)
    return live.decisions, store


def replay(program, store, live):
    copy = deepcopy(store)
    with closing(Pass(program, copy)) as fresh:
        fresh.advance(copy)
        assert len(fresh.decisions) >= len(live.decisions), "a replay fell short"
        if not live.inbox:
            assert fresh.decisions == live.decisions, "a replay decided otherwise"
            assert vars(copy) == vars(store), "a replay of old ground wrote something"
            assert sorted(fresh.run.awaited) == sorted(live.run.awaited) == store.open()
            assert not store.untaken, "a signal was neither taken nor given back"
    return fresh.decisions


KINDS = ["succeed"] * 8 + ["deliver"] * 5 + ["fail"] * 2 + ["crash"] * 2 + ["cancel"]
moves = st.lists(st.tuples(st.sampled_from(KINDS), st.integers(0, 11)), min_size=8, max_size=40)


@settings(max_examples=200)
@given(st.tuples(st.sampled_from(["gather", "group", "race", "sequence"]), programs, programs), moves)
def test_a_replay_from_any_prefix_makes_the_same_decisions(program, moves):
    check(program, moves)


RACE = ("sequence", ("race to the end", ("step",), ("step",)), ("sleep",))
SECOND_WINS = [("succeed", 1), ("deliver", 0), ("succeed", 0), ("deliver", 0)]


def test_the_order_of_completion_decides_a_race():
    decisions, store = check(RACE, SECOND_WINS)
    assert decisions[-1][:2] == ("root", "[[(1, 'echo#2')], None]")
    assert store.ending == "completed" and all(entry["status"] in FINAL for entry in store.journal.values())


def test_the_check_notices_a_journal_that_forgets_that_order(monkeypatch):
    settle = Store.settle

    def first_listed_goes_first(store, name, succeeds):
        entry = settle(store, name, succeeds)
        if name == "echo#1":
            store.journal[name] = {**entry, "n": 0}
        return entry

    monkeypatch.setattr(Store, "settle", first_listed_goes_first)
    with pytest.raises(AssertionError, match="decided otherwise"):
        check(RACE, SECOND_WINS)
