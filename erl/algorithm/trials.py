"""The episodes that decide who is a side's champion. `champion.py` has the rules."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from erl.algorithm.champion import CHALLENGER
from erl.algorithm.jobs import FreshJobs
from erl.algorithm.learning import Learning
from erl.algorithm.side import Side, champions
from erl.algorithm.source import Outcome, Report, Request, Source
from erl.episode import Job

_HEAD_START = 4  # episodes


class Trials(Source):
    name = "trial"
    occasional = True

    def __init__(
        self, side: Side, sides: Sequence[Side], jobs: FreshJobs, learning: Learning | None, has_fixed_share: bool
    ) -> None:
        self.key = f"{self.name} {side.index}"
        self.may_overdraw = learning is not None or not has_fixed_share
        self.side = side
        self._champion = side.champion
        self._sides = sides
        self._jobs = jobs
        self._learning = learning
        self._learner_returns: list[float] = []

    def head_start(self) -> float:
        """A trial that has begun should end before its snapshot of the learner goes stale."""
        return _HEAD_START if self._learning and self._champion.challenger else 0.0

    def plan(self, steps: int, length: float | None) -> list[Request]:
        learner = (
            self._learning.contender(self.side.index, steps) if self._learning and not self._learning.given_up else None
        )
        bout = self._champion.next_bout(learner)
        seed = self._jobs.seed()
        requests = []
        for role, contender in bout:
            players = self.side.against(contender.player, champions(self._sides))
            by_learner = role == CHALLENGER and contender.source == "learner"
            requests.append(Request(Job(players, seed), role, by_learner))
        return requests

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self._learner_returns = []
        for request, episode, *_ in outcomes:
            result = episode.return_of(self.side.agents)
            self._champion.record(str(request.tag), result)
            if request.by_learner and not math.isnan(result):
                self._learner_returns.append(result)

    def conclude(self, report: Report) -> None:
        if self._learning and self._learner_returns:
            self._learning.note_trials(self._learner_returns)
            report.metrics[self.side.column("learner_return")] = fmean(self._learner_returns)
        if self._champion.judge():
            report.champions.append(self.side.champion_row(self._champion.holder, report.steps))
            for other in self._sides:
                if other is not self.side:
                    other.champion.opponent_changed()

    def state_dict(self) -> dict[str, Any]:
        return self._champion.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._champion.load_state_dict(state)
