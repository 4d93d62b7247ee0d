"""Notice what is going wrong in a run, and say so once."""

import logging
from collections.abc import Sequence

import numpy as np

from erl.errors import ErlError
from erl.play import Played, results_of
from erl.state import Saved, Stateful

log = logging.getLogger(__name__)
_HOPELESS = 100  # faulty episodes in a row


def rewards_cancel(rewards: np.ndarray) -> bool:
    """rewards: [steps, N]. They cancel if their sum is far below their sizes, or two agents' are often opposite."""
    if rewards.shape[1] < 2 or not rewards.any():
        return False
    opposed = (
        ((a != 0) & np.isclose(a, -b, rtol=1e-6, atol=0)).sum() >= max(3, 0.3 * (a != 0).sum())
        for i, a in enumerate(rewards.T[:8])
        for b in rewards.T[i + 1 :]
    )
    return bool(np.abs(rewards.sum(axis=1)).sum() < 0.1 * np.abs(rewards).sum()) or any(opposed)


class Health(Stateful):
    faults: Saved[int]
    _streak: Saved[int]

    def __init__(self, one_side: bool) -> None:
        self.faults = self._streak = 0
        self._watch_cancelling = one_side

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
        rewards = [each.segment.reward for each in played]
        if self._watch_cancelling and rewards and rewards_cancel(np.concatenate(rewards)):
            self._watch_cancelling = False
            log.warning(
                "The agents' rewards cancel, as in a zero-sum game, so their sum means little as a fitness. "
                "Name the opposing sides, for example: --set 'sides={red: [red_*], blue: [blue_*]}'"
            )
