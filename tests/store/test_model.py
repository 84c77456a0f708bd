"""Drives the script's operations in any order, and compares Redis with a small reference model."""

import asyncio
import json
import os
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from math import inf

import pytest
import redis
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import FlakyFailure
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import rdurable
from rdurable.client.doctor import audit
from rdurable.model import codec
from rdurable.model.settings import load_settings
from rdurable.store.link import unwrap
from rdurable.store.script import Sender, prefix, prefix_of, script
from tests.chaos.breaks import BREAKS, Break
from tests.chaos.reference import DEDUPE_WINDOW, EVENT_LIFE, NOTHING, OPEN, Message, Model, Wait

# The clock moves by whole hours and every span ends on a half hour, so real time decides nothing.
HOUR = 3_600_000
SETTINGS = load_settings(
    namespace="model", partitions=1, event_buffer_ttl=f"{EVENT_LIFE}h", dedupe_window=f"{DEDUPE_WINDOW}h"
)
SEED = int(os.environ.get("MODEL_SEED", 1))
EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", 50))
TOKENS = ("c", "b")  # of two partitions, these and the event live in the first
SLEEP = {"name": "sleep", "kind": "sleep", "status": "SLEEPING"}


@dataclass
class Claim:
    token: str
    handled: int
    busy: bool = True
    commits: list = field(default_factory=list)


slots = st.integers(0, 2)
picks = st.integers(0, 7)
tokens = st.sampled_from([TOKENS[0]] * 3 + [TOKENS[1]])
states = st.sampled_from(["busy", "idle", "park"])
lateness = st.sampled_from([False, False, True])
spans = st.sampled_from([None, 0.5, 1.5])
timeouts = st.sampled_from([None, 0.5, 1.5, 0])
ids = st.sampled_from([False, False, "x"])
matches = st.sampled_from([{}, {"p": 1}, {"p": 2}, {"q": 1}, {"p": 1, "q": 1}])


def choose(items, pick):
    return list(items)[-1 - pick % len(items)]


class Machine(RuleBasedStateMachine):
    """Plays a client and one worker, which knows only what its inbox tells it."""

    engine_settings, partition = SETTINGS, 0  # that of the runs
    new_model = Model

    def __init__(self, client, inbox, sha, url):
        super().__init__()
        self.client, self.inbox, self.sha, self.url = client, inbox, sha, url
        self.prefix = prefix_of(self.engine_settings, self.partition)
        self.model = self.new_model()
        self.moments = count()
        self.numbers = count(1)
        self.batches = []  # (frame, reply)
        self.claims, self.former = {}, []
        self.told = set()  # the names of the waits whose outcome a worker was sent
        self.generations = defaultdict(lambda: 1)
        self.asleep = set()
        self.join()
        self.runs = [self.start() for _ in range(3)]

    def teardown(self):
        self.inbox.send_command("SUNSUBSCRIBE")
        self.inbox.send_command("PING")
        while self.inbox.read_response() != "PONG":
            pass
        try:
            assert not self.url or not asyncio.run(self.audit())
        finally:
            self.client.flushdb()

    async def audit(self):
        async with rdurable.Engine(self.url, namespace=SETTINGS.namespace, partitions=None) as engine:
            return await audit(engine)

    def send(self, *op, sender=None):
        frame = (sender or self.sender).frame([json.dumps(op).encode()])
        # Two milliseconds between batches, so that no two waits begin at once.
        self.client.hset(frame[1], "offset", self.model.now * HOUR + 2 * next(self.moments))
        reply = self.client.execute_command("EVALSHA", self.sha, *frame)
        if not sender:
            self.batches.append((frame, reply))
        (result,) = json.loads(reply)[1]
        value = unwrap(result)
        self.read_inbox()
        return value

    def read_inbox(self):
        self.inbox.send_command("PING")
        while (reply := self.inbox.read_response())[0] != "pong":
            if reply[0] == "smessage" and reply[1].endswith(self.worker):
                for kind, *item in json.loads(reply[2])[1]:
                    self.hear(kind, *item)

    def hear(self, kind, *item):
        if kind == "snapshot":
            record, _, entries = item
            assert record["id"] not in self.claims
            self.claims[record["id"]] = Claim(record["token"], record["seq"])
            self.told |= {entry["name"] for entry in entries if "n" in entry}
        elif kind == "drop":
            run, token = item
            if run in self.claims and self.claims[run].token == token:
                self.former.append((run, self.claims.pop(run)))
        else:
            run, token, seq, changed = item
            claim = self.claims[run]
            assert (token, seq) == (claim.token, claim.handled + 1)
            claim.handled, claim.busy = seq, True
            self.told.add(changed.get("name"))

    def join(self):
        self.worker = f"worker-{next(self.numbers)}"
        self.sender = Sender(self.engine_settings, writes=True, worker=self.worker, partition=self.partition)
        for channel in ("inbox", "sealed"):
            self.inbox.send_command("SSUBSCRIBE", f"{self.prefix}{channel}:{self.worker}")
        self.read_inbox()
        self.send("join", self.worker, {"concurrency": 100, "lease": HOUR, "serves": [["flow", 1]]}, {})

    def start(self):
        run = f"{{a}}run-{next(self.numbers)}"  # of two partitions, it lives in the second
        assert self.send("start", {"id": run, "workflow": "flow"}, "null")
        return run

    def commit(self, run, *commands, state="busy", behind=0):
        if run not in self.claims:  # it is parked, and this wakes it
            self.send("pause", run)
            self.send("resume", run)
        if (run, self.generations[run]) not in self.asleep:
            # A real run always has something to wake it, and the audit insists on that.
            self.asleep.add((run, self.generations[run]))
            commands = (["call", SLEEP, {"delay": 10_000 * HOUR}], *commands)
        claim = self.claims[run]
        handled = claim.handled - behind
        op = ("commit", run, claim.token, len(claim.commits) + 1, handled, False, handled, state, commands)
        claim.commits.append(op)
        claim.busy = state == "busy" or bool(behind)
        assert self.send(*op) is True

    def message(self, token, fields, life):
        number = next(self.numbers)
        return Message(
            number, token, {**fields, "number": number}, self.model.now + (life or inf), self.model.now
        )

    def begin_wait(self, slot, token, match, timeout, state, entry, args):
        deadline = inf if timeout is None else self.model.now + timeout
        wait = Wait(self.runs[slot], f"wait-{next(self.numbers)}", token, match, deadline, self.model.now)
        self.model.wait(wait)
        if timeout is not None:
            args["delay"] = int(timeout * HOUR)
        call = ["call", {"name": wait.name, "status": "WAITING_EVENT", **entry}, args]
        self.commit(wait.run, call, state=state)
        # A wait that settles at once keeps the run with its worker, whatever that had in mind.
        assert (wait.run in self.claims) == (state != "park" or "open" not in self.entries()[wait.name])

    @initialize(early=st.integers(0, 3), waits=st.lists(st.tuples(spans, states), min_size=2, max_size=2))
    def contend(self, early, waits):
        """Hypothesis leaves rules out of each example, and many would never have a signal meet a wait."""
        self.signal(TOKENS[0], [None] * early, False, False)
        for slot, (timeout, state) in enumerate(waits):
            self.wait_for_signal(slot, TOKENS[0], timeout, state)

    @rule(slot=slots, token=tokens, timeout=timeouts, state=states)
    def wait_for_signal(self, slot, token, timeout, state):
        self.begin_wait(slot, token, {}, timeout, state, {"kind": "signal", "about": token}, {"token": token})

    @rule(slot=slots, match=matches, timeout=timeouts, state=states)
    def wait_for_event(self, slot, match, timeout, state):
        fields = codec.fields(json.dumps(match))
        entry = {"kind": "event", "about": "event", "shape": "".join(sorted(fields))}
        self.begin_wait(slot, None, match, timeout, state, entry, {"fields": fields})

    @rule(token=tokens, ttls=st.lists(spans, min_size=1, max_size=3), id=ids, late=lateness)
    def signal(self, token, ttls, id, late):
        """A late one comes after an hour in which no timer has fired."""
        self.model.advance(late)
        for ttl in ttls:
            message = self.message(token, {}, ttl)
            delivery = self.send(
                "signal", token, json.dumps(message.payload), id, bool(ttl) and int(ttl * HOUR)
            )
            assert delivery == self.model.signal(message, id)

    @rule(fields=matches, id=ids, buffer=st.sampled_from([True, True, False]), late=lateness)
    def publish(self, fields, id, buffer, late):
        self.model.advance(late)
        message = self.message(None, fields, EVENT_LIFE)
        text = json.dumps(message.payload)
        reached = self.send("publish", "event", text, codec.fields(text), id, buffer)
        assert reached is not False and reached == self.model.publish(message, id, buffer)

    @rule(hours=st.integers(0, 1))
    def time_out(self, hours):
        self.model.advance(hours)
        self.send("tick")
        self.overdue_waits_are_over()

    def overdue_waits_are_over(self):
        overdue = {wait.name for wait in self.model.waits if wait.deadline <= self.model.now}
        assert not [name for name, entry in self.entries().items() if name in overdue and "open" in entry]

    def returnable(self):
        return self.model.returnable

    def open_waits(self):
        return self.model.open_waits()

    @precondition(lambda self: self.returnable())
    @rule(pick=picks)
    def take(self, pick):
        wait = choose(self.returnable(), pick)
        self.model.take(wait)
        origin = self.entries()[wait.name]["origin"]
        published = [["take_event", origin["stamp"]]] if "recipient" in origin else []
        self.commit(wait.run, ["take", wait.name, False], *published)

    @precondition(lambda self: self.open_waits())
    @rule(pick=picks, state=states)
    def abandon(self, pick, state):
        self.give_up(choose(self.open_waits(), pick), state)

    @precondition(lambda self: self.returnable())
    @rule(pick=picks, state=states)
    def give_back(self, pick, state):
        self.give_up(choose(self.returnable(), pick), state)

    def give_up(self, wait, state):
        self.model.abandon(wait)
        self.commit(wait.run, ["abandon", wait.name, False], state=state)

    @rule(slot=slots, how=st.sampled_from(["continue", "complete", "cancel", "force"]))
    def end(self, slot, how):
        run = self.runs[slot]
        self.model.end_generation(run, ended=how != "continue")
        if how == "continue":
            self.commit(run, ["continue_as_new", "null"])
            self.generations[run] += 1
            return
        if how == "complete":
            self.commit(run, ["finish", "completed", "null", False])
        else:
            self.send("cancel", run, "enough", how == "force")
        if how == "cancel":
            assert run in self.claims
            self.commit(run, ["number_cancel"])
            self.commit(run, ["finish", "cancelled", "{}", 1])
        assert run not in self.claims
        self.runs[slot] = self.start()

    @rule(slot=slots, state=st.sampled_from(["park", "idle"]), behind=st.integers(0, 1))
    def park(self, slot, state, behind):
        """A worker that has yet to hear of the latest change keeps the run."""
        run = self.runs[slot]
        self.commit(run, state=state, behind=behind)
        assert (run in self.claims) == (state == "idle" or bool(behind))

    @rule()
    def reap(self):
        busy = {run for run, claim in self.claims.items() if claim.busy}
        self.former += sorted(self.claims.items())
        self.claims, dead = {}, self.worker
        self.join()
        self.client.zadd(f"{self.prefix}leases", {dead: 0})
        assert self.send("renew", self.worker, HOUR, True)
        assert not self.send("renew", dead, HOUR, True)
        for run in busy:
            # Repeat suspects come one at a time, each once the last has made progress.
            for other in list(self.claims):
                if run not in self.claims:
                    self.commit(other, ["progress"])
        assert set(self.claims) == busy
        for run in busy:
            self.commit(run, ["progress"])

    @precondition(lambda self: self.former)
    @rule(pick=picks)
    def a_former_owner_writes(self, pick):
        run, claim = choose(self.former, pick)
        number = len(self.claims.get(run, claim).commits) + 1
        finish = ["finish", "completed", "null", False]
        assert self.send("commit", run, claim.token, number, 0, False, 0, "busy", [finish]) is False

    @rule()
    def resend(self):
        (older, _), (frame, reply) = self.batches[-2:]
        repeat = self.client.execute_command("EVALSHA", self.sha, *frame)
        assert json.loads(repeat)[:2] == json.loads(reply)[:2]  # messages to carry are not kept
        try:
            refusal = self.client.execute_command("EVALSHA", self.sha, *older)
        except redis.ResponseError as error:
            refusal = str(error)
        assert refusal.startswith("RDSTALE")

    @precondition(lambda self: any(claim.commits for claim in self.claims.values()))
    @rule(pick=picks)
    def resend_a_commit_in_a_new_batch(self, pick):
        """As after an outage so long that the sender's record has expired."""
        commits = [op for run in sorted(self.claims) for op in self.claims[run].commits]
        assert self.send(*choose(commits, pick)) is True

    def entries(self):
        texts = [
            text
            for run in self.runs
            for text in self.client.hvals(f"{self.prefix}journal:{self.generations[run]}:{run}")
        ]
        return {entry["name"]: entry for entry in map(json.loads, texts) if entry["kind"] != "sleep"}

    @invariant()
    def waits_have_the_outcomes_of_the_model(self):
        entries = self.entries()
        assert set(entries) == {wait.name for wait in self.model.waits}
        for wait in self.model.waits:
            entry = entries[wait.name]
            if entry["status"] == "COMPLETED":
                outcome = json.loads(entry["output"])
            else:  # a timer may be due and not have fired yet
                outcome = OPEN if "open" in entry and wait.deadline > self.model.now else NOTHING
            assert outcome == wait.outcome, (wait, entry)
            assert "n" not in entry or wait.name in self.told, f"nobody was woken for {entry}"

    @invariant()
    def buffers_hold_what_the_model_holds(self):
        home = prefix(SETTINGS.namespace)
        with self.client.pipeline(transaction=False) as reads:
            reads.time().hgetall(f"{home}perishable").hgetall(f"{home}events:event")
            for token in TOKENS:
                reads.lrange(f"{home}signals:s|{token}", 0, -1)
            (seconds, _), perishable, events, *lists = reads.execute()
        now = seconds * 1000 + self.model.now * HOUR
        kept = [json.loads(events[stamp]) for stamp in sorted(events)]
        stored = {None: [event["payload"] for event in kept if event["expires"] > now]}
        for token, items in zip(TOKENS, lists, strict=True):
            stored[token] = [
                text or perishable[stamp]
                for stamp, expires, text in (item.split("|", 2) for item in items)
                if float(expires or inf) > now
            ]
        for token, texts in stored.items():
            assert list(map(json.loads, texts)) == [m.payload for m in self.model.buffer if m.token == token]


@contextmanager
def machines(server, source, audits, kind=Machine):
    url = f"{server}/9"  # a database of its own, which is emptied after each example
    with redis.Redis.from_url(url, protocol=2, decode_responses=True) as client:
        inbox, sha = client.connection_pool.get_connection(), client.script_load(source)
        yield lambda: kind(client, inbox, sha, audits and url)


def explore(server, source, audits=False, kind=Machine, **options):
    options = settings(
        stateful_step_count=60, suppress_health_check=list(HealthCheck), report_multiple_bugs=False, **options
    )
    with machines(server, source, audits, kind) as new:
        run_state_machine_as_test(seed(SEED)(new), settings=options)


def test_an_event_that_has_expired_is_not_given_back(redis_url):
    with machines(redis_url, script(False).source, True) as new:
        machine = new()
        try:
            machine.publish(fields={}, id=False, buffer=True, late=False)
            for slot in (0, 1):
                machine.wait_for_event(slot=slot, match={}, timeout=None, state="busy")
            machine.time_out(hours=2)
            machine.give_back(pick=0, state="busy")
            machine.waits_have_the_outcomes_of_the_model()
        finally:
            machine.teardown()


def test_a_missed_event_goes_to_the_longest_wait_that_its_run_has_opened_since(redis_url):
    with machines(redis_url, script(False).source, True) as new:
        machine = new()
        try:
            machine.wait_for_event(slot=0, match={}, timeout=None, state="busy")
            machine.publish(fields={"p": 1}, id=False, buffer=True, late=False)
            for slot, match in [(1, {}), (0, {"p": 2}), (0, {"p": 1}), (0, {})]:
                machine.wait_for_event(slot=slot, match=match, timeout=None, state="busy")
            machine.give_back(pick=0, state="busy")
            assert [wait.outcome != OPEN for wait in machine.model.waits] == [True, False, False, True, False]
            machine.waits_have_the_outcomes_of_the_model()
        finally:
            machine.teardown()


@pytest.mark.timeout(max(60, EXAMPLES))
def test_the_script_agrees_with_the_model(redis_url):
    explore(redis_url, script(False).source, audits=True, max_examples=EXAMPLES)


PLANTED = {
    **{
        name: bug
        for name, bug in BREAKS.items()
        if name not in ("fairness", "ahead", "ahead-time", "stack") and not bug.between_partitions
    },  # the model has no backlog and no steps
    "an overdue wait takes a signal": Break(
        "elseif entry.wake and entry.wake <= at then", "elseif false then"
    ),
    "a worker that is behind parks": Break("state == 'busy' or handled ~= run.seq", "state == 'busy'"),
    "a parked run is not woken": Break("if run.owner or not quietly then", "if run.owner then"),
    "a dead worker's runs are parked": Break("if busy then crashed(run, on_trial) end", ""),
    "a commit applies twice": Break("if count <= run.commits then", "if false then"),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_the_model_catches(redis_url, bug):
    source = PLANTED[bug].apply().source
    # Runs are reaped in any order, so a failure may not repeat. It is then reported in a group.
    with pytest.raises((AssertionError, FlakyFailure)) as caught:
        explore(redis_url, source, max_examples=500, phases=[Phase.generate])
    assert caught.type is AssertionError or caught.group_contains(AssertionError)
