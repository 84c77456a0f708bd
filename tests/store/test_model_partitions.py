"""The model test over two partitions: runs live in one, and all that they wait for in the other.

What a run does reaches the reference model only when its message reaches the home. Messages are held back,
carried in part, carried again long afterwards, and acknowledged late or not at all.
"""

import json
from collections import deque
from functools import partial

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from rdurable.protocol.homes import home_of
from rdurable.store.script import Sender, prefix_of, script
from tests.chaos.breaks import BREAKS, Break
from tests.chaos.reference import Model

from .test_model import EXAMPLES, SETTINGS, TOKENS, Machine, choose, explore, machines, picks

HOME, RUNS = 0, 1
sources = st.sampled_from([RUNS, RUNS, HOME])


class Post:
    """Stands for the model, and keeps back what runs do to it."""

    def __init__(self):
        self.model = Model()
        self.begun = []  # every wait
        self.unposted = []  # effects whose messages have no known number yet
        self.in_flight = deque()  # (the number of its last message, effect)
        self.find_numbers = None

    def __getattr__(self, name):
        if name not in ("wait", "take", "abandon", "end_generation"):
            return getattr(self.model, name)

        def keep_back(*args, **options):
            self.find_numbers()
            self.begun += args if name == "wait" else ()
            self.unposted.append(partial(getattr(self.model, name), *args, **options))

        return keep_back


class TwoPartitions(Machine):
    engine_settings, partition = SETTINGS.with_partitions(2), RUNS
    new_model = Post

    def __init__(self, client, *args):
        self.prefixes = [prefix_of(self.engine_settings, each) for each in (HOME, RUNS)]
        self.carriers = [Sender(self.engine_settings, writes=True, partition=each) for each in (HOME, RUNS)]
        self.carried = []  # (source, messages)
        self.steps, self.lag = 0, None
        for prefix in self.prefixes:
            client.hset(f"{prefix}meta", mapping={"format": 2, "partitions": 2})
        super().__init__(client, *args)
        self.model.find_numbers = self.find_numbers

    def send(self, *op, sender=None):
        if op[0] in ("signal", "publish", "tick") and not sender:
            sender = self.carriers[HOME]
        return super().send(*op, sender=sender)

    def outbox(self, source):
        return list(map(json.loads, self.client.lrange(f"{self.prefixes[source]}outbox:{1 - source}", 0, -1)))

    def applied(self, source):
        return self.client.hget(f"{self.prefixes[1 - source]}received", source) or ""

    def unapplied(self, source):
        applied = self.applied(source)
        return [message for message in self.outbox(source) if message[0] > applied]

    def find_numbers(self):
        post = self.model
        if post.unposted:
            # Each effect is one message, the last that was posted; or none, if the run had no shadow.
            newest = max((message[0] for message in self.outbox(RUNS)), default="")
            post.in_flight.append((newest, post.unposted.pop()))
        applied = self.applied(RUNS)
        while post.in_flight and post.in_flight[0][0] <= applied:
            post.in_flight.popleft()[1]()

    def deliver(self, source, messages):
        self.find_numbers()
        applied = self.send("deliver", source, messages, sender=self.carriers[1 - source])
        self.find_numbers()
        return applied

    @rule(source=sources, most=st.sampled_from([1, 2, 20]), acknowledged=st.booleans())
    def carry(self, source, most, acknowledged):
        if not (messages := self.outbox(source)):
            return
        messages = messages[: len(messages) - len(self.unapplied(source)) + most]
        self.carried.append((source, messages))
        applied = self.deliver(source, messages)
        if acknowledged:
            self.send("collect", 1 - source, applied, False, sender=self.carriers[source])

    @precondition(lambda self: self.carried)
    @rule(pick=picks)
    def a_slow_carrier_arrives(self, pick):
        self.deliver(*choose(self.carried, pick))

    @rule()
    def carry_everything(self):
        for _ in range(30):
            if not (self.outbox(RUNS) or self.outbox(HOME)):
                return
            for source in (RUNS, HOME):
                self.carry(source, 100, True)
        raise AssertionError(f"the messages never end: {self.outbox(RUNS)}, {self.outbox(HOME)}")

    @initialize(lag=st.sampled_from([1, 2, 5, None]))
    def choose_lag(self, lag):
        """Hypothesis leaves rules out of each example, and in many no outcome would ever reach a run."""
        self.lag = lag

    @invariant()
    def all_is_carried_now_and_then(self):
        self.steps += 1
        if self.lag and self.steps % self.lag == 0:
            self.carry_everything()

    @rule(partition=st.sampled_from([HOME, RUNS]))
    def reconcile(self, partition):
        """Nothing was lost, so it must change nothing, whatever is in flight."""
        self.find_numbers()
        self.client.zadd(f"{self.prefixes[partition]}timers", {"j|all": 0})
        self.send("tick", sender=self.carriers[partition])

    def waits_that(self, test):
        """As the runs see them."""
        entries = self.entries()
        return [wait for wait in self.model.begun if wait.name in entries and test(wait, entries[wait.name])]

    def open_waits(self):
        return self.waits_that(lambda _, entry: "open" in entry)

    def returnable(self):
        def is_untaken(wait, entry):
            key = f"{self.prefix}open:{self.generations[wait.run]}:{wait.run}"
            return "origin" in entry and self.client.sismember(key, wait.name)

        return self.waits_that(is_untaken)

    def is_quiet(self):
        self.find_numbers()
        return not self.unapplied(RUNS) and not self.unapplied(HOME)

    def overdue_waits_are_over(self):
        if self.is_quiet():
            super().overdue_waits_are_over()

    @invariant()
    def waits_have_the_outcomes_of_the_model(self):
        if self.is_quiet():
            return super().waits_have_the_outcomes_of_the_model()
        entries = self.entries()
        for wait in self.waits_that(lambda _, entry: entry["status"] == "COMPLETED"):
            assert json.loads(entries[wait.name]["output"]) == wait.outcome

    def teardown(self):
        """The audit is made with messages in flight, or else after the last has arrived."""
        try:
            if len(self.batches) % 2 or not self.url:
                self.carry_everything()
                self.waits_have_the_outcomes_of_the_model()
                self.buffers_hold_what_the_model_holds()
        finally:
            super().teardown()


def test_the_names_live_where_this_test_needs_them():
    assert [home_of(name, 2) for name in (*TOKENS, "event", "{a}run")] == [HOME, HOME, HOME, RUNS]


def test_signals_that_an_ended_run_had_not_taken_go_back_oldest_first(redis_url):
    with machines(redis_url, script(False).source, True, TwoPartitions) as new:
        machine = new()
        try:
            for slot in [0] * 6 + [1] * 6:
                machine.wait_for_signal(slot=slot, token=TOKENS[0], timeout=None, state="busy")
            machine.carry_everything()
            machine.signal(TOKENS[0], [None] * 6, False, False)
            machine.end(slot=0, how="complete")
            machine.carry_everything()
            machine.waits_have_the_outcomes_of_the_model()
        finally:
            machine.teardown()


def test_a_wait_without_any_time_takes_what_is_there_when_it_arrives(redis_url):
    """Many, since its deadline may be rounded up into the next millisecond on the way."""
    with machines(redis_url, script(False).source, False, TwoPartitions) as new:
        machine = new()
        try:
            for _ in range(80):
                machine.wait_for_signal(slot=0, token=TOKENS[0], timeout=0, state="busy")
            machine.signal(TOKENS[0], [None] * 80, False, False)
        finally:
            machine.teardown()


@pytest.mark.timeout(max(150, EXAMPLES))
def test_two_partitions_agree_with_the_model(redis_url):
    explore(redis_url, script(False).source, audits=True, kind=TwoPartitions, max_examples=EXAMPLES // 5)


PLANTED = {
    **{name: bug for name, bug in BREAKS.items() if bug.between_partitions},
    "a late wait takes a later signal": Break("if entry.late then return waits.open(run, entry) end", ""),
    "a home disowns a wait that it has": Break(
        "if not entry then\n    outbox.post(source, 'unknown'",
        "if true then\n    outbox.post(source, 'unknown'",
    ),
}


def story(machine):
    """One sequence of rules that meets every planted bug. The invariants are checked at each yield."""

    def wait(token, timeout=None):
        machine.wait_for_signal(slot=0, token=token, timeout=timeout, state="busy")

    machine.signal(TOKENS[0], [None] * 4, False, False)
    yield wait(TOKENS[0])
    yield machine.take(pick=0)
    yield machine.deliver(*machine.carried[0])
    wait(TOKENS[0])
    wait(TOKENS[0])
    yield machine.carry(RUNS, 1, True)
    yield machine.give_back(pick=0, state="busy")
    wait(TOKENS[1], 0.5)
    yield machine.signal(TOKENS[1], [None], False, late=True)
    yield machine.wait_for_event(slot=1, match={}, timeout=None, state="busy")
    yield machine.reconcile(RUNS)
    yield machine.end(slot=0, how="continue")


def play(url, source):
    with machines(url, source, False, TwoPartitions) as new:
        machine = new()
        try:
            for _ in story(machine):
                machine.buffers_hold_what_the_model_holds()
                machine.carry_everything()
                machine.waits_have_the_outcomes_of_the_model()
                machine.buffers_hold_what_the_model_holds()
        finally:
            Machine.teardown(machine)


def test_the_story_passes_without_a_bug(redis_url):
    play(redis_url, script(False).source)


@pytest.mark.parametrize("bug", PLANTED)
def test_the_model_catches(redis_url, bug):
    source = PLANTED[bug].apply().source
    with pytest.raises(AssertionError):
        play(redis_url, source)
