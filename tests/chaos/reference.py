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


@dataclass(eq=False)
class Wait:
    run: str
    name: str
    token: str | None
    match: dict
    deadline: float
    outcome: object = OPEN

    def fits(self, message):
        return self.token == message.token and self.match.items() <= message.payload.items()


class Model:
    """What should happen, with no owners, timers or indexes."""

    def __init__(self):
        self.now = 0
        self.waits = []  # of live generations, oldest first
        self.buffer = []  # oldest first
        self.returnable = {}  # wait -> the message that it would give back, in the order of settling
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
            wait.outcome = message.payload
        if buffer and not reached:
            self.buffer.append(message)
        return len(reached)

    def wait(self, wait):
        self.waits.append(wait)
        if message := next(filter(wait.fits, self.buffer), None):
            self.buffer.remove(message)
            self.hand(message, wait)
        self.advance(0)

    def advance(self, hours):
        self.now += hours
        self.buffer = [message for message in self.buffer if message.expires > self.now]
        for wait in self.waits:
            if wait.outcome == OPEN and wait.deadline <= self.now:
                wait.outcome = NOTHING

    def abandon(self, wait):
        if wait.outcome == OPEN or wait in self.returnable:
            wait.outcome = NOTHING
        if message := self.returnable.pop(wait, None):
            self.offer(message)

    def end_generation(self, run):
        self.waits = [wait for wait in self.waits if wait.run != run]
        for wait in [wait for wait in self.returnable if wait.run == run]:
            self.abandon(wait)
