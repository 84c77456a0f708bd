"""Which message from outside each call of a pass follows, so that a trace can go on from its sender."""

from ..protocol.records import Entry
from ..protocol.senders import Sender
from .branches import Branch
from .seen import Seen

KINDS = frozenset({"signal", "request", "event", "update", "webhook", "approval"})


class Message(Seen):
    """The point at which a task took a message."""

    __slots__ = ("about", "kind", "name", "number", "sender")

    def __init__(self, before: Seen, entry: Entry, sender: Sender | None) -> None:
        super().__init__((before,))
        self.name, self.kind, self.number = entry["name"], entry["kind"], entry["n"]
        self.about = entry.get("about", "")
        self.sender = sender


class Messages:
    """A pass has this only from its first traced message on."""

    def __init__(self) -> None:
        self.taken: dict[str, Message] = {}  # by the wait's name
        self._latest: dict[Seen, Message | None] = {}

    def take(self, branch: Branch, entry: Entry, sender: Sender | None) -> None:
        branch.seen = message = self.taken[entry["name"]] = Message(branch.seen, entry, sender)
        self._latest[message] = message

    def latest(self, point: Seen) -> Message | None:
        """The last message that a task at this point knows of. Each point is worked out once."""
        known, todo = self._latest, [point]
        while todo:
            if todo[-1] in known:
                todo.pop()
            elif unknown := [source for source in todo[-1].sources if source not in known]:
                todo += unknown
            else:
                each = todo.pop()
                messages = [message for source in each.sources if (message := known[source])]
                known[each] = max(messages, key=lambda message: message.number, default=None)
        return known[point]
