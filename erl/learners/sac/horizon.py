"""Discounts that grow: in the first steps where episodes end early, and else once the learner has stopped improving.

A short horizon learns fastest, but its best policy may not be the task's: Swimmer's makes one large stroke and
stops. A long one from the start slows learning, and makes standing still pay.
"""

import math

import numpy as np

from erl.replay import Replay
from erl.state import Saved, Stateful

LONGEST_HORIZON = 1000
_SHORTEST_PART = 0.4
"""Of the usual horizon, where one starts short."""
_WINDOW = 4000
"""The learner's progress is its mean reward over each so many of its own steps."""
_MARGIN = 0.1
"""A record passes the one before by this part of the rewards' standard deviation."""
_LEAST_STALL = 16_000
_GROWTH_STEPS = 50_000


def grown_gamma(gamma: float, progress: float) -> float:
    """The horizon 1 / (1 - gamma) grows with the cube root of `progress`, and is `gamma`'s once that is 1."""
    part = max(min(progress, 1) ** (1 / 3), _SHORTEST_PART)
    return max(1 - (1 - gamma) / part, 0.0)


class Horizon(Stateful):
    """The learner has stalled when it has set no record in the later half of its steps."""

    _read_until: Saved[int]
    _rewards: Saved[np.ndarray]
    """Of its steps since the latest window."""
    _record: Saved[float]
    _record_at: Saved[int]
    _stalled_at: Saved[float]

    def __init__(self) -> None:
        self._read_until = 0
        self._rewards = np.zeros(0)
        self._record = -math.inf
        self._record_at = 0
        self._stalled_at = math.inf

    def gamma(self, short: float, long: float, steps: int) -> float:
        """The horizon 1 / (1 - gamma) grows geometrically from that of `short` to that of `long`."""
        progress = min(1.0, (steps - self._stalled_at) / _GROWTH_STEPS)
        if long <= short or progress <= 0:
            return short
        return float(1 - (1 - short) ** (1 - progress) * (1 - long) ** progress)

    def follow(self, memory: Replay, steps: int) -> None:
        """Take in the rows that are new, after so many of the learner's steps."""
        if self._read_until == memory.next_id or self._stalled_at < math.inf:
            return
        rows = memory.read(max(self._read_until, memory.oldest), memory.next_id, names=["reward", "remaining", "own"])
        self._read_until = memory.next_id
        acting = rows["remaining"] > 0
        is_counted = rows["own"] & acting.any(axis=1)
        self._rewards = np.append(self._rewards, (rows["reward"] * acting)[is_counted].sum(axis=1))
        if len(self._rewards) >= _WINDOW:
            self._note(self._rewards, steps)
            self._rewards = np.zeros(0)

    def _note(self, rewards: np.ndarray, steps: int) -> None:
        mean = float(rewards.mean())
        if mean > self._record + _MARGIN * rewards.std():
            self._record, self._record_at = mean, steps
        if steps - self._record_at >= max(_LEAST_STALL, steps / 2):
            self._stalled_at = steps
