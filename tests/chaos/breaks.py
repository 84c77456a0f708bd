"""Deliberate bugs in the script's source, which show that the chaos suite and the model test can fail."""

from functools import cache
from typing import NamedTuple

from rdurable.store import link, linker
from rdurable.store.script import script, script_of, sources


class Break(NamedTuple):
    old: str  # text of the script
    new: str
    violation: str = ""  # the kind that a round must then find
    faults: tuple[str, ...] = ()  # those that bring it to light soonest
    between_partitions: bool = False

    def apply(self, admits=False, only_reads=False):
        files = sources()
        if (copies := sum(text.count(self.old) for text in files.values())) != 1:
            raise LookupError(f"lua/ has {copies} copies of {self.old!r}, not one. Update this break.")
        broken = {path: text.replace(self.old, self.new) for path, text in files.items()}
        return script_of(linker.link(broken), admits, only_reads)

    def install(self):
        """Have this process send the broken script."""
        assert link.script is script
        link.script = cache(self.apply)


BREAKS = {
    # A wait registers without looking in the buffer.
    "handshake": Break("unfinished = signals.take(entry.token)", "unfinished", "stuck"),
    # A former owner's commit passes as the present owner's next.
    "fencing": Break(
        "if not run or run.token ~= claim then\n    if run and run.warm",
        "if run and run.token and run.token ~= claim then claim, count = run.token, run.commits + 1 end "
        "if not run or run.token ~= claim then\n    if run and run.warm",
        "ran again",
        ("delay_result",),
    ),
    # A batch that is sent again runs again. Commits are still safe, by their count.
    "resend": Break("sender ~= '' and call('GET', record)", "false", "doubled", ("drop_sender_reply",)),
    # A signal that settled a wait is dropped when that wait is abandoned.
    "give-back": Break("if value then waits.give_back(value) end", "", "lost"),
    # A signal that is given back joins the end of the buffer.
    "order": Break("returning and insert(key, item) or ", "", "reordered"),
    # A result that the code went ahead with gets its number even if a pause or a cancellation has taken that.
    "ahead": Break(" and number == run.seq + 1 then", " then", "ended badly"),
    # Such a result is stored with another time than the code was told.
    "ahead-time": Break("local ended = told or clock.now", "local ended = clock.now", "replayed differently"),
    # A run joins the end of its queue, whatever its key.
    "fairness": Break("score = tonumber(round) or score", "", "unfair"),
    # A step with several limits takes a slot under only the first.
    "stack": Break(
        "limit.used = call('HINCRBY', keys.limit .. key, 'used', 1)",
        "limit.used = call('HINCRBY', keys.limit .. key, 'used', key == limits.keys_of(need)[1] and 1 or 0)",
        "over limit",
    ),
    # A message that is carried twice is applied twice.
    "repeat": Break("if message[1] > applied then", "if true then", "doubled", ("kill_carrier",), True),
    # A source forgets messages that its target has yet to apply.
    "forget": Break("while text and text:sub(3, 18) <= applied do", "while text do", "stuck", (), True),
    # A home ignores that a run has taken a signal, and gives it back when the generation ends.
    "take": Break("local shadow, entry = find(id, name, asking)", "local shadow, entry", "doubled", (), True),
    # A home is not told that a wait was abandoned, and keeps its signal until the generation ends.
    "withdraw": Break("if shadow then remote.clear(shadow, name, with_child) end", "", "reordered", (), True),
}
