"""A champion that seems to reach `target_return` must bear it out on fresh episodes."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from erl.algorithm.champion import deviation
from erl.algorithm.jobs import FreshJobs
from erl.algorithm.side import Side, champions
from erl.algorithm.source import Outcome, Report, Request, Source
from erl.episode import Job

_FEWEST_EPISODES, _MOST_EPISODES = 10, 100
_AT_ONCE = 5  # episodes
_CLEAR_LEAD = 3.0  # standard errors


class Confirmation(Source):
    """It ends as soon as the fresh episodes average less than the target. They then count as the champion's own."""

    name = "trial"
    key = "confirmation"

    def __init__(self, target: float | None, sides: Sequence[Side], jobs: FreshJobs) -> None:
        self._target = math.inf if target is None else target
        self._sides = sides
        self._champion = sides[0].champion
        self._jobs = jobs
        self._planned = 0

    @property
    def active(self) -> bool:
        holder = self._champion.holder
        seems = fmean(holder.confirming) if holder.confirming else holder.mean
        return seems >= self._target and not self.reached

    @property
    def reached(self) -> bool:
        returns = self._champion.holder.confirming
        if len(returns) < _FEWEST_EPISODES:
            return False
        doubt = _CLEAR_LEAD * deviation(returns) / math.sqrt(len(returns)) if len(returns) < _MOST_EPISODES else 0.0
        return fmean(returns) - doubt >= self._target

    def plan(self, steps: int, length: float | None) -> list[Request]:
        if self._planned == _AT_ONCE:
            return []
        self._planned += 1
        return [Request(Job(champions(self._sides), self._jobs.seed()))]

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self._planned = 0
        returns = [outcome.episode.return_of(self._sides[0].agents) for outcome in outcomes]
        self._champion.holder.confirming += [value for value in returns if not math.isnan(value)]

    def conclude(self, report: Report) -> None:
        holder = self._champion.holder
        if holder.confirming and not self.active:
            is_refuted = not self.reached
            holder.returns = list(holder.confirming)
            if is_refuted:
                holder.confirming = []

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
