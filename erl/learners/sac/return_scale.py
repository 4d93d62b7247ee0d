"""The reward scale that keeps every return among a categorical critic's atoms."""

import numpy as np

from erl.learners.ppo.kernel import backward_sums
from erl.learners.sac.horizon import LONGEST_HORIZON
from erl.numerics import VALUE_BOUND
from erl.replay.magnitudes import BINS, Magnitudes, bin_of
from erl.replay.memory import Replay
from erl.state import Saved, Stateful

LARGEST_RETURN = 0.8 * VALUE_BOUND
"""What the largest discounted return so far is scaled to, which leaves room for a better one."""


class ReturnScale(Stateful):
    """Of returns whose rewards have had `centre` taken off."""

    centre: Saved[float]
    _read_until: Saved[int]
    _rewards: Saved[Magnitudes]
    _peaks: Saved[np.ndarray]

    def __init__(self, gamma: float, centre: float = 0.0) -> None:
        self.gamma = gamma
        self.centre = centre
        self._read_until = 0
        self._rewards = Magnitudes(1)
        self._peaks = np.zeros(BINS)
        """The largest returns, each filed under the largest reward in it: it is counted only if that is."""

    def follow(self, memory: Replay) -> float:
        """Take in the rows that are new. Returns the scale, which is 1 while every reward has been zero."""
        if self._read_until < memory.next_id:
            start = max(self._read_until, memory.oldest)
            rows = memory.read(start, memory.next_id, names=["reward", "remaining", "terminal", "own"])
            is_own = rows.pop("own") | (not self._read_until)  # the first are the warm-up's
            self._read_until = memory.next_id
            for reward, remaining, terminal in zip(*(column.T for column in rows.values()), strict=True):
                acting = remaining > 0
                centred = reward[acting].astype(np.float64) - np.float32(self.centre)
                self._add(centred, remaining[acting], terminal[acting], is_own[acting])
        peak = float(self._peaks[self._rewards.counted()[0]].max())
        return LARGEST_RETURN / peak if peak else 1.0

    def _add(self, reward: np.ndarray, remaining: np.ndarray, terminal: np.ndarray, is_own: np.ndarray) -> None:
        """One agent's steps, which are whole lives. After a time limit, rewards go on at that life's mean.

        Others' losses are left out, and fall off the support: a population's worst would squeeze all that matters.
        """
        self._rewards.add(reward[:, None])
        if not len(reward):
            return
        lasts = np.flatnonzero(remaining == 1)
        firsts = np.append(0, lasts[:-1] + 1)
        horizon = 1 / max(1 - self.gamma, 1 / LONGEST_HORIZON)
        after_the_end = ~terminal[lasts] * horizon * np.add.reduceat(reward, firsts) / remaining[firsts]
        to_come = reward.copy()
        to_come[lasts] += self.gamma * after_the_end
        backward_sums(to_come[:, None], float(self.gamma) * (remaining > 1)[:, None])

        highest = np.maximum.reduceat(np.maximum(reward, to_come), firsts)
        lowest = np.minimum.reduceat(np.minimum(reward, to_come), firsts)
        peaks = np.where(is_own[firsts], np.maximum(highest, -lowest), highest)
        np.maximum.at(self._peaks, bin_of(np.maximum.reduceat(np.abs(reward), firsts)), peaks)
