"""The learner's own episodes, with noise. In a run with no learner the champions fill spare slots in this way."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from erl.algorithm.jobs import FreshJobs
from erl.algorithm.learning import Learning
from erl.algorithm.side import Side, champions
from erl.algorithm.source import Contestant, Outcome, Report, Request
from erl.episode import Episode, Place, Player

_WALK = "walk"


def _repeats(episode: Episode) -> float:
    return float((episode.reward[1:] == episode.reward[:-1]).mean())


class Exploration(Contestant):
    name = key = "explore"
    patience = 50_000  # a learner's returns often dip before they climb
    is_learner = True

    def __init__(self, jobs: FreshJobs, sides: Sequence[Side], learning: Learning | None, can_pause: bool) -> None:
        """`can_pause` says that an episode can wait between two rounds, for a learner that wants stretches."""
        self._jobs = jobs
        self._sides = sides
        self._learning = learning
        self._stretch = learning.learner.stretch if learning and can_pause else 0
        self._place: Place | None = None
        self._is_planned = False
        self._rewards_are_flat = False  # most of its latest steps paid just what the one before did
        self._ended: list[tuple[int, np.ndarray]] = []  # the steps and each agent's return, of a round's episodes

    @property
    def can_improve(self) -> bool:
        return self._learning is not None and self._learning.can_improve

    def nominee(self, side: int) -> Player | None:
        return self._learning.learner.averaged.player(side) if self._learning and self.can_improve else None

    def plan(self, steps: int, length: float | None) -> list[Request]:
        if self._is_planned:
            return []
        self._is_planned = self._stretch > 0  # the next stretch is for the weights that this one leads to
        request = self.spare(steps)
        return [request._replace(job=replace(request.job, stretch=self._stretch, place=self._place))]

    def spare(self, steps: int) -> Request:
        if self._learning is None:
            return Request(self._jobs.noisy(champions(self._sides), steps))
        learner = self._learning.learner
        players, sampling = learner.explorers(), learner.sampling(steps)
        if sampling is None and not learner.blueprint.spec.mask:
            if self._learning.returns_tie and (walk := self._jobs.wandering(players)):
                return Request(walk, _WALK, by_learner=True)
            if self._rewards_are_flat:
                return Request(self._jobs.bold(players, steps), by_learner=True)
        return Request(replace(self._jobs.noisy(players, steps), sampling=sampling), by_learner=True)

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self._is_planned = False
        self._ended = []
        if repeats := [_repeats(outcome.episode) for outcome in outcomes if len(outcome.episode) > 1]:
            self._rewards_are_flat = fmean(repeats) > 0.5
        for request, episode, *_ in outcomes:
            if (place := episode.place) is not None:
                self._place = None if place.is_over else place
                if place.is_over and episode.fault is None:
                    self._ended.append((len(place.actions), place.earned))
            elif episode.complete and request.tag != _WALK:
                self._ended.append((episode.steps, episode.earned))

    def conclude(self, report: Report) -> None:
        if self._learning is None or not self._ended:
            return
        self._learning.note_returns([(steps, float(earned.sum())) for steps, earned in self._ended])
        agents = list(self._sides[0].agents)
        report.metrics["exploration_return"] = fmean(earned[agents].sum() for _, earned in self._ended)

    def state_dict(self) -> dict[str, Any]:
        return {"place": self._place, "is_planned": self._is_planned, "is_flat": self._rewards_are_flat}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._place = state["place"] and Place(*state["place"])
        self._is_planned = state["is_planned"]
        self._rewards_are_flat = state.get("is_flat", False)
