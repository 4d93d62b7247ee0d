"""How a side's learner, island and champion are doing, and the shares that follow.

`docs/algorithms.md` has the rules as a table.
"""

import math
from dataclasses import dataclass

_ISLAND_SMOOTHING, _LEARNER_SMOOTHING = 0.5, 0.1
_PROGRESS = 0.03
"""The part of the distance covered so far that counts as a gain."""
_CLOSE, _FAR, _IN_SIGHT = 0.8, 0.5, 1 / 3
"""Parts of the distance from the baseline to the champion."""
_ISLAND_PATIENCE, _FAIR_TRY = 8, 5  # generations
_STALL_STEPS = 30_000


@dataclass
class Progress:
    """Evolution gets most of the steps only while it is far ahead of the learner, and a try when both stall."""

    baseline: float = math.nan
    """The mean of the island's first generation: what takes no learning at all."""
    level: float = math.nan
    record: float = -math.inf
    generation: int = 0
    improved_in: int = 0
    try_until: int = 1
    tries: int = 0
    learner_level: float = math.nan
    learner_record: float = -math.inf
    champion_record: float = -math.inf
    champion_improved_at: int = 0
    learner_improved_at: int = 0
    mutants_lead: bool = False

    def island_scored(self, best: float, mean: float) -> None:
        self.generation += 1
        if math.isnan(best):
            return
        if math.isnan(self.baseline):
            self.baseline, self.level = mean, best
        self.level += _ISLAND_SMOOTHING * (best - self.level)
        if self._gains(self.level, self.record):
            self.record, self.improved_in = self.level, self.generation

    def learner_scored(self, result: float, steps: int) -> None:
        """The mean of a round's episodes, with exploration noise."""
        before = result if math.isnan(self.learner_level) else self.learner_level
        self.learner_level = before + _LEARNER_SMOOTHING * (result - before)
        if self._gains(self.learner_level, self.learner_record):
            self.learner_record, self.learner_improved_at = self.learner_level, steps

    def champion_scored(self, champion: float, source: str, steps: int) -> None:
        if self._gains(champion, self.champion_record):
            self.champion_record, self.mutants_lead = champion, source == "population"
            self.champion_improved_at = steps
            if source != "island":
                self.try_until = 1  # a try is for a stall, and this one is over
        stall = _stalled_for(max(self.champion_improved_at, self.learner_improved_at), steps)
        if stall > 2**self.tries and self.generation >= self.try_until:
            self.try_until, self.tries = self.generation + _FAIR_TRY, self.tries + 1

    def shares(self, champion: float, steps: int) -> dict[str, float]:
        improving = self.generation - self.improved_in < _ISLAND_PATIENCE
        learner_lags = self._behind(self.learner_level, champion, _FAR)
        learner_rests = _stalled_for(self.learner_improved_at, steps) > 1
        learner_is_stuck = learner_rests and self._behind(self.learner_level, champion, _CLOSE)
        if self.generation < self.try_until:
            island = 1 / 2
        elif not self._behind(self.level, champion, _CLOSE) and (learner_lags or learner_is_stuck):
            island = 2 / 3 if improving else 1 / 2
        else:
            island = 0.4 if improving and not self._behind(self.level, champion, _IN_SIGHT) else 0.0
        stalled = _stalled_for(self.champion_improved_at, steps) > 1
        paying = self.mutants_lead and learner_lags and not (stalled or island)
        return {"population": 0.4 if paying else 0.15 if stalled else 0.1, "island": island}

    def _behind(self, value: float, champion: float, part: float) -> bool:
        return value - self.baseline < part * (champion - self.baseline)

    def _gains(self, value: float, record: float) -> bool:
        margin = _PROGRESS * abs(record - (0 if math.isnan(self.baseline) else self.baseline))
        return value > record + margin if math.isfinite(record) else value > record


def _stalled_for(since: int, steps: int) -> float:
    """In units that grow with the run, since gains slow as it goes on."""
    return (steps - since) / max(_STALL_STEPS, since / 4)
