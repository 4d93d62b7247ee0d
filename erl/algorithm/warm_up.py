"""The warm-up: random play, or the initial policy's with noise, until there is something to learn from."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from erl.algorithm.jobs import FreshJobs
from erl.algorithm.schedule import MOST_JOBS
from erl.algorithm.side import Side
from erl.algorithm.source import Outcome, Report, Request, Score, Source
from erl.config.schema import Config
from erl.episode import Episode, Player

_ROUNDS_AT_ONCE = 5  # no learner is waiting yet, so rounds can be long


class WarmUp(Source):
    name = key = "warm-up"

    def __init__(
        self,
        config: Config,
        sides: Sequence[Side],
        jobs: FreshJobs,
        players: Callable[[], tuple[Player | None, ...]],
        on_end: Callable[[], None],
    ) -> None:
        self.active = True
        self.steps = config.exploration.warmup_steps
        self._round_steps = _ROUNDS_AT_ONCE * config.rollout.round_steps
        self._sides = sides
        self._episodes: list[Episode] = []
        self._jobs = jobs
        self._players = players
        self._on_end = on_end
        self._planned = False
        self._stored_any = False

    def plan(self, steps: int, length: float | None) -> list[Request]:
        if self._planned:
            return []
        self._planned = True
        wanted = min(self.steps - steps, self._round_steps)
        count = 1 if length is None else min(math.ceil(wanted / length), MOST_JOBS)
        return [self.spare(steps) for _ in range(max(count, 1))]

    def spare(self, steps: int) -> Request:
        return Request(self._jobs.noisy(self._players(), steps=0))

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self._planned = False
        self._episodes = [outcome.episode for outcome in outcomes if outcome.episode.complete]
        self._stored_any |= any(len(outcome.episode) for outcome in outcomes)

    def conclude(self, report: Report) -> None:
        if self._episodes:
            for side in self._sides:
                report.scores.append(Score(self, side.index, [e.return_of(side.agents) for e in self._episodes]))
        if self.active and self._stored_any and report.steps >= self.steps:
            self.active = False
            self._on_end()

    def state_dict(self) -> dict[str, Any]:
        return {"active": self.active, "stored_any": self._stored_any}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.active = state["active"]
        self._stored_any = state["stored_any"]
