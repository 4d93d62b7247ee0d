"""The learner's own episodes, with noise. In a run with no learner the champions fill spare slots in this way."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from erl.algorithm.jobs import FreshJobs
from erl.algorithm.learning import Learning
from erl.algorithm.side import Side, champions
from erl.algorithm.source import Outcome, Report, Request, Score, Source
from erl.episode import Episode


class Exploration(Source):
    name = key = "explore"

    def __init__(self, jobs: FreshJobs, sides: Sequence[Side], learning: Learning | None) -> None:
        self._jobs = jobs
        self._sides = sides
        self._learning = learning
        self._episodes: list[Episode] = []

    def plan(self, steps: int, length: float | None) -> list[Request]:
        return [self.spare(steps)]

    def spare(self, steps: int) -> Request:
        """What a slot with no job plays."""
        if self._learning is None:
            return Request(self._jobs.noisy(champions(self._sides), steps))
        return Request(self._jobs.noisy(self._learning.learner.explorers(), steps), by_learner=True)

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self._episodes = [outcome.episode for outcome in outcomes]

    def conclude(self, report: Report) -> None:
        if self._learning is None or not self._episodes:
            return
        self._learning.observe(self._episodes)
        complete = [episode for episode in self._episodes if episode.complete]
        if not complete:
            return
        means = [fmean(episode.return_of(side.agents) for episode in complete) for side in self._sides]
        report.metrics["exploration_return"] = means[0]
        report.scores += [Score(self, side, best=mean, mean=mean) for side, mean in enumerate(means)]

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
