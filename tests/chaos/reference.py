"""The reference model of waits, signals and events, for tests/store/test_model.py. Time is in hours."""

from dataclasses import dataclass
from math import inf

EVENT_LIFE = DEDUPE_WINDOW = 1.5
OPEN, NOTHING = "open", "nothing"


@dataclass
class Message:
    number: int
    token: str | None  # None for an event
    payload: dict
    expires: float
    sent: int
    recipients: set | None = None  # the runs that a publish reached, and that may yet take it
    unclaimed: bool = False  # it is buffered if none of them does


@dataclass(eq=False)
class Wait:
    run: str
    name: str
    token: str | None
    match: dict
    deadline: float
    began: int
    outcome: object = OPEN

    def is_in_time(self, message):
        """For a wait that reaches its home late. One that was due when it began takes whatever is there."""
        return self.deadline == self.began or message.sent < self.deadline

    def fits(self, message):
        return self.token == message.token and self.match.items() <= message.payload.items()


class Model:
    """What should happen, with no owners, timers or indexes."""

    def __init__(self):
        self.now = 0
        self.waits = []  # of live generations, oldest first
        self.buffer = []  # oldest first
        self.returnable = {}  # wait -> the message that it would give back, in the order of settling
        self.missed = []  # (run, event)
        self.ids = {}

    def open_waits(self):
        return [wait for wait in self.waits if wait.outcome == OPEN]

    def waiting_for(self, message):
        return [wait for wait in self.open_waits() if wait.fits(message)]

    def hand(self, message, wait):
        wait.outcome, self.returnable[wait] = message.payload, message

    def offer(self, message):
        """Give the message to its longest waiter, which is returned, or else keep it."""
        if message.expires <= self.now:
            return None
        for wait in self.waiting_for(message):
            self.hand(message, wait)
            return wait
        self.buffer = sorted([*self.buffer, message], key=lambda message: message.number)

    def repeated(self, token, id):
        if id and self.ids.get((token, id), -inf) > self.now:
            return True
        self.ids[token, id] = self.now + DEDUPE_WINDOW

    def signal(self, message, id):
        if self.repeated(message.token, id):
            return ["duplicate"]
        wait = self.offer(message)
        return ["delivered", wait.run] if wait else ["buffered"]

    def publish(self, message, id, buffer):
        if self.repeated(None, id):
            return 0
        reached = self.waiting_for(message)
        for wait in reached:
            self.hand(message, wait)
        if reached:
            message.recipients, message.unclaimed = {wait.run for wait in reached}, buffer
        if buffer and not reached:
            self.buffer.append(message)
        return len(reached)

    def wait(self, wait):
        self.waits.append(wait)
        missed = [message for run, message in self.missed if run == wait.run and message.expires > self.now]
        if message := next(filter(wait.fits, missed), None):
            self.missed.remove((wait.run, message))
            self.hand(message, wait)
        elif message := next(filter(wait.fits, filter(wait.is_in_time, self.buffer)), None):
            self.buffer.remove(message)
            self.hand(message, wait)
        self.advance(0)

    def advance(self, hours):
        self.now += hours
        self.buffer = [message for message in self.buffer if message.expires > self.now]
        for wait in self.waits:
            if wait.outcome == OPEN and wait.deadline <= self.now:
                wait.outcome = NOTHING

    def take(self, wait):
        message = self.returnable.pop(wait)
        if message.recipients is not None:
            message.recipients.discard(wait.run)
            message.unclaimed = False

    def abandon(self, wait, ended=False):
        if wait.outcome == OPEN or wait in self.returnable:
            wait.outcome = NOTHING
        if not (message := self.returnable.pop(wait, None)):
            return
        holders = {other.run for other, held in self.returnable.items() if held is message}
        if message.recipients is None:
            self.offer(message)
        elif wait.run not in message.recipients - holders or message.expires <= self.now:
            pass
        elif ended:
            self.leave(wait.run, message)
        elif own := [other for other in self.waiting_for(message) if other.run == wait.run]:
            self.hand(message, own[0])
        else:
            self.missed = sorted([*self.missed, (wait.run, message)], key=lambda pair: pair[1].number)

    def leave(self, run, message):
        message.recipients.remove(run)
        if message.unclaimed and not message.recipients:
            message.recipients = None
            self.offer(message)

    def end_generation(self, run, ended):
        self.waits = [wait for wait in self.waits if wait.run != run]
        for wait in [wait for wait in self.returnable if wait.run == run]:
            self.abandon(wait, ended)
        for pair in [pair for pair in self.missed if ended and pair[0] == run]:
            self.missed.remove(pair)
            self.leave(*pair)
