"""Notice what is going wrong in a run, and say so once."""

import logging
from collections.abc import Sequence

from erl.errors import ErlError
from erl.play import Played, results_of
from erl.state import Saved, Stateful

log = logging.getLogger(__name__)
_HOPELESS = 100  # faulty episodes in a row


class Health(Stateful):
    faults: Saved[int]
    _streak: Saved[int]

    def __init__(self) -> None:
        self.faults = self._streak = 0

    def inspect(self, played: Sequence[Played]) -> None:
        """Raises, before changing anything, if the env gives nothing but faults."""
        ended = results_of(played)
        faults, streak = [episode.fault for episode in ended if episode.fault], self._streak
        for episode in ended:
            streak = streak + 1 if episode.fault else 0 if episode.complete else streak
        if streak >= _HOPELESS and faults:
            raise ErlError(
                f"{streak} episodes in a row broke down; in the latest, {faults[-1]}. Fix the env, then resume."
            )
        for fault in faults:
            self.faults += 1
            if self.faults in (1, 10, 100, 1000):
                count = f" That has now happened {self.faults} times." if self.faults > 1 else ""
                log.warning("In the env, %s. That step is dropped, and it counts against the actor.%s", fault, count)
        self._streak = streak
