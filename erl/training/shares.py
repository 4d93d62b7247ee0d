"""How much of a side's steps its populations have earned."""

import math
from dataclasses import dataclass

_SMOOTHING = 0.5
_PROGRESS = 0.03
"""The part of the distance covered so far that counts as a gain."""
_ISLAND_PATIENCE, _FAIR_TRY = 5, 6  # generations
_STALL_STEPS = 30_000


@dataclass
class Earnings:
    """The island has to keep up with the champion; the champion's mutants come in when it stalls."""

    baseline: float = math.nan
    """The best of the island's first generation: what takes no learning at all."""
    level: float = math.nan
    record: float = -math.inf
    generation: int = 0
    improved_in: int = 0
    try_until: int = 1
    tries: int = 0
    champion_record: float = -math.inf
    champion_improved_at: int = 0

    def island_scored(self, best: float) -> None:
        self.generation += 1
        if math.isnan(best):
            return
        if math.isnan(self.baseline):
            self.baseline = self.level = best
        self.level += _SMOOTHING * (best - self.level)
        if self._gains(self.level, self.record):
            self.record, self.improved_in = self.level, self.generation

    def champion_scored(self, champion: float, steps: int) -> None:
        if self._gains(champion, self.champion_record):
            self.champion_record, self.champion_improved_at = champion, steps
            self.try_until = 1  # a try is for a stall, and this one is over
        elif self._stalled_for(steps) > 2**self.tries and self.generation >= self.try_until:
            self.try_until, self.tries = self.generation + _FAIR_TRY, self.tries + 1

    def island_share(self, champion: float) -> float:
        keeps_up = not self.level - self.baseline < 0.5 * (champion - self.baseline)
        improving = self.generation - self.improved_in < _ISLAND_PATIENCE
        if self.generation < self.try_until:
            return 0.5
        return (2 / 3 if improving else 1 / 4) if keeps_up else 0.0

    def mutant_share(self, steps: int) -> float:
        return 0.15 if self._stalled_for(steps) > 1 else 0.1

    def _gains(self, value: float, record: float) -> bool:
        margin = _PROGRESS * abs(record - (0 if math.isnan(self.baseline) else self.baseline))
        return value > record + margin if math.isfinite(record) else value > record

    def _stalled_for(self, steps: int) -> float:
        """In units that grow with the run, since gains slow as it goes on."""
        return (steps - self.champion_improved_at) / max(_STALL_STEPS, self.champion_improved_at / 4)
