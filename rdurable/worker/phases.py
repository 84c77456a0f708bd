"""What an owned run is doing."""

from enum import Enum, auto
from typing import Final


class Phase(Enum):
    """Attempts may be in flight in any phase but the first and the last."""

    LOADING = auto()  # its input or its journal is being fetched
    WOKEN = auto()  # its code has something to act on, and waits for a turn
    BLOCKED = auto()  # its code has run as far as it goes
    AWAITING_RESULT = auto()  # its code, or its next step, waits until Redis has a step's result
    PARKING = auto()  # it is blocked, and is to leave this worker's memory
    SPENT = auto()  # this pass cannot go on, so the run ends or is handed back for another
    DROPPED = auto()  # Redis has ended the claim


# A run tests its phase about a hundred times, and Python is slow to look a member up in its enum.
LOADING: Final = Phase.LOADING
WOKEN: Final = Phase.WOKEN
BLOCKED: Final = Phase.BLOCKED
AWAITING_RESULT: Final = Phase.AWAITING_RESULT
PARKING: Final = Phase.PARKING
SPENT: Final = Phase.SPENT
DROPPED: Final = Phase.DROPPED
