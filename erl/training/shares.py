"""Who plays next: the population gets a least share, and beyond it plays while the learner has stalled for longer."""

import math
from dataclasses import dataclass

from erl.evolution.config import EvolutionConfig
from erl.state import Saved, Stateful


@dataclass
class _Record:
    best: float = -math.inf
    set_at: int = 0
    """Its owner's own steps."""


class Records(Stateful):
    """One side's. A record passes the one before by a margin, and ends its owner's stall."""

    _lowest: Saved[float]
    _best_episode: Saved[float]
    """The learner's, or the warm-up's."""
    _exploring: Saved[_Record]
    _noiseless: Saved[_Record]
    _population: Saved[_Record]

    def __init__(self, margin: float) -> None:
        self._margin = margin
        self._lowest, self._best_episode = math.inf, -math.inf
        self._exploring = _Record()
        self._noiseless = _Record()
        self._population = _Record()

    @property
    def _best(self) -> float:
        return max(self._exploring.best, self._noiseless.best, self._population.best)

    @property
    def margin(self) -> float:
        """Its part of the range from the learner's lowest return to anyone's record."""
        return self._margin * max(0.0, self._best - self._lowest)

    def beats_everyone(self, value: float) -> bool:
        return value > self._best + self.margin

    def is_beyond_learner(self, episode_return: float) -> bool:
        """Whether the learner has played, and has never come near that return."""
        return -math.inf < max(self._best_episode, self._noiseless.best) + self.margin < episode_return

    def note_episode(self, episode_return: float) -> None:
        self._best_episode = max(self._best_episode, episode_return)  # NaN is never the greater

    def note_learner(self, value: float, own_steps: int, is_noiseless: bool) -> None:
        """Noise can help or hinder, so it has a record with and one without. The first without only sets the bar."""
        if math.isnan(value):
            return
        self._lowest = min(self._lowest, value)
        record = self._noiseless if is_noiseless else self._exploring
        if is_noiseless and record.best == -math.inf:
            record.best = value
        elif value > record.best + self.margin:
            record.best, record.set_at = value, own_steps

    def note_population(self, value: float, own_steps: int) -> None:
        """A member has won a duel by the margin."""
        self._population = _Record(value, own_steps)

    def forget(self) -> None:
        """The task has changed, so any return is a record."""
        self._lowest, self._best_episode = math.inf, -math.inf
        for record in self._exploring, self._noiseless, self._population:
            record.best = -math.inf

    def learner_stall(self, own_steps: int) -> int:
        return own_steps - max(self._exploring.set_at, self._noiseless.set_at)

    def weighted_learner_stall(self, own_steps: int) -> float:
        """Times the part of its steps that it makes up. Records come ever more slowly, even to a learner that gains."""
        return self.learner_stall(own_steps) ** 2 / max(1, own_steps)

    def population_stall(self, own_steps: int) -> int:
        return own_steps - self._population.set_at


def guaranteed_share(config: EvolutionConfig) -> float:
    return config.least_share if isinstance(config.step_share, str) else config.step_share


def is_populations_turn(config: EvolutionConfig, share: float, stall: int, learner_stall: float) -> bool:
    """`share` is its part of the steps so far. `stall` includes the turn that it would take now."""
    has_waited = config.step_share == "auto" and stall < config.stall_ratio * learner_stall
    return share < guaranteed_share(config) or has_waited
