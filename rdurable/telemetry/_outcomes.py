"""The words by which metrics and spans say how something ended."""

from ..protocol.commands import ContinueAsNew, Finish, RecordAttempt


def of_attempt(outcome: RecordAttempt | None) -> str:
    return outcome.status.lower() if outcome else "interrupted"


def of_generation(ending: Finish | ContinueAsNew) -> str:
    return ending.status if isinstance(ending, Finish) else "continued"
