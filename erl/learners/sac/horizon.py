"""A discount that grows once the learner has stopped improving.

A short horizon learns fastest, but its best policy may not be the task's: Swimmer's makes one large stroke and
stops. A long one from the start slows every other task.
"""

import math

import numpy as np

from erl.replay import Replay
from erl.state import Saved, Stateful

_WINDOW = 4000
"""The learner's progress is its mean reward over each so many of its own steps."""
_MARGIN = 0.1
"""A record passes the one before by this part of the gain so far."""
_LEAST_STALL = 16_000
_GROWTH_STEPS = 50_000


class Horizon(Stateful):
    """The learner has stalled when it has set no record in the later half of its steps."""

    _read_until: Saved[int]
    _total: Saved[float]
    _count: Saved[int]
    _lowest: Saved[float]
    _record: Saved[float]
    _record_at: Saved[int]
    _stalled_at: Saved[float]

    def __init__(self) -> None:
        self._read_until = 0
        self._total, self._count = 0.0, 0
        self._lowest, self._record = math.inf, -math.inf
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
        self._total += float((rows["reward"] * acting)[is_counted].sum(dtype=np.float64))
        self._count += int(is_counted.sum())
        if self._count >= _WINDOW:
            self._note(self._total / self._count, steps)
            self._total, self._count = 0.0, 0

    def _note(self, mean_reward: float, steps: int) -> None:
        self._lowest = min(self._lowest, mean_reward)
        if mean_reward > self._record + _MARGIN * max(0.0, self._record - self._lowest):
            self._record, self._record_at = mean_reward, steps
        if steps - self._record_at >= max(_LEAST_STALL, steps / 2):
            self._stalled_at = steps
