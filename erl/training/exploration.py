"""The warm-up, and then the learner's own episodes. With no learner, the champions fill spare slots in its place."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median_low
from typing import Any

import numpy as np

from erl import seeds
from erl.collect.config import ExplorationConfig
from erl.config.schema import Config
from erl.play import Episode, Job, Place, Player, unbundled
from erl.replay.late_rewards import pays_early
from erl.training.champion import Side, champions
from erl.training.league import League
from erl.training.learning import Learning
from erl.training.source import Outcome, Request, RoundReport, Situation, Source

_WALK_SIGMA, _WALK_CORRELATION = 0.8, 0.9
_BOLD_REACH, _BOLD_CORRELATION = 4, 0.7
"""A bold deviation is up to this many times the usual one, or as many times smaller."""

_WALK = 1
"""The tag of a random walk, whose return says nothing about the learner."""


def noisy_job(players: tuple[Player | None, ...], seed: int, config: ExplorationConfig, steps: int) -> Job:
    """With the noise that is due after `steps` steps."""
    low, high = config.sigma
    return Job(players, seed, (low + (high - low) * seed / 2**31) * config.scale.at(steps))


def bold_job(players: tuple[Player, ...], seed: int, config: ExplorationConfig, steps: int) -> Job:
    """With a far wider range of noise. That finds rare rewards, and would slow a learner that has plenty."""
    sigma = fmean(config.sigma) * _BOLD_REACH ** (2 * seed / 2**31 - 1)
    return Job(_without_deviations(players), seed, sigma * config.scale.at(steps), correlation=_BOLD_CORRELATION)


def wandering_job(players: Sequence[Player], seed: int) -> Job:
    """A random walk of the actions. With no reward to follow, an actor drifts to its limits and stays there."""
    idle = tuple(player._replace(genome=0 * player.genome) for player in _without_deviations(players))
    return Job(idle, seed, _WALK_SIGMA, correlation=_WALK_CORRELATION)


def _without_deviations(players: Sequence[Player]) -> tuple[Player, ...]:
    return tuple(player._replace(deviations=None) for player in players)


def _mean_return(episodes: Sequence[Sequence[float]], side: int) -> float:
    returns = [episode[1 + side] for episode in episodes if not math.isnan(episode[1 + side])]
    return fmean(returns) if returns else math.nan


def _usual(returns: Sequence[float]) -> float:
    """The return that three quarters of them have, or NaN. A game's wins and losses are both something to follow."""
    median = median_low(returns)
    return median if returns.count(median) >= 0.75 * len(returns) else math.nan


class Exploration(Source):
    """Its jobs depend on its own episodes and on the learner alone, so no other source can change them."""

    key = "explore"
    saved = (
        *("steps", "is_warming_up", "_place", "_seeds", "_length"),
        *("_recent", "_random_return", "_rewards_are_flat", "_is_paid_early"),
    )

    def __init__(
        self, config: Config, sides: Sequence[Side], league: League, learning: Learning | None, can_pause: bool
    ) -> None:
        """`can_pause` says that an episode can wait between two rounds, for a learner that wants stretches."""
        self.is_warming_up = True
        self.config = config
        self._sides, self._league = sides, league
        self._learning = learning
        self._stretch = learning.learner.stretch if learning and can_pause else 0
        self._place: Place | None = None
        self._seeds = 0
        self._length = 0.0  # the mean of its latest round's episodes
        self._recent: list[list[float]] = []  # the steps and each side's return, of its latest episodes
        self._random_return: float | None = None  # the usual one of the first
        self._rewards_are_flat = False  # most of its latest steps paid just what the one before did
        self._is_paid_early = False  # any step but an episode's last has ever paid

    @property
    def warm_up_left(self) -> int:
        return max(1, self.config.exploration.warmup_steps - self.steps) if self.is_warming_up else 0

    @property
    def needs_whole_episodes(self) -> bool:
        """Pieces would not do for relabelling, for a network that looks back, or for a reward that may be spread."""
        config, learning = self.config, self._learning
        spreads = config.replay.spread_late_rewards and learning is not None and not learning.learner.stretch
        looks_back = config.actor.history > 1 or bool(config.actor.memory) or config.actor.sub_policies > 1
        return config.replay.hindsight or looks_back or (spreads and not self._is_paid_early)

    def recent_return(self, side: int) -> float:
        return _mean_return(self._recent, side)

    def plan(self, now: Situation) -> list[Request]:
        if self._stretch and not self.is_warming_up:
            request = self.next_request()
            return [request._replace(job=replace(request.job, stretch=self._stretch, place=self._place))]
        steps = min(self.config.rollout.round_steps, self.warm_up_left or math.inf)
        count = round(steps / self._length) if self._length else 1
        return [self.next_request() for _ in range(max(1, count))]

    def next_request(self, held_for: int = 0) -> Request:
        """Episodes that go on across rounds need their match to be `held_for` some steps."""
        request = self._own_request()
        seed = seeds.derive(self.config.seed, "held match", self.steps // held_for) if held_for else request.job.seed
        return request._replace(job=self._league.practice(request.job, seed))

    def forget(self) -> None:
        self._recent = []

    def _own_request(self) -> Request:
        config, learning = self.config, self._learning
        if self.is_warming_up:
            players = tuple(side.champion.start.player if config.init_from else None for side in self._sides)
            return Request(noisy_job(players, self._next_seed(), config.exploration, steps=0), "warm-up")
        if learning is None:
            job = noisy_job(champions(self._sides), self._next_seed(), config.exploration, self.steps)
            return Request(job, "explore")
        return self._learners_request(learning)

    def _learners_request(self, learning: Learning) -> Request:
        """A sparse reward gives the learner nothing to follow, and its usual noise would find little."""
        noise, learner = self.config.exploration, learning.learner
        players, sampling = learner.explorers(), learner.sampling(learning.steps)
        may_wander = noise.wander > 0 and learner.learns_from_all
        job: Job
        if may_wander and self._has_found_nothing() and self._next_seed() / 2**31 < noise.wander:
            return Request(wandering_job(players, self._next_seed()), "explore", _WALK)
        if may_wander and self._rewards_are_flat and sampling is None:
            job = bold_job(players, self._next_seed(), noise, learning.steps)
        else:
            job = replace(noisy_job(players, self._next_seed(), noise, learning.steps), sampling=sampling)
        return Request(job, "explore")

    def _has_found_nothing(self) -> bool:
        """Whether half of its recent episodes or more have the very return that random play had."""
        count = sum(episode[1] == self._random_return for episode in self._recent)
        return count >= max(2, len(self._recent) / 2)

    def _next_seed(self) -> int:
        self._seeds += 1
        return seeds.episode_seed(self.config.seed, "episode", self._seeds)

    def record(self, outcomes: Sequence[Outcome], report: RoundReport) -> None:
        episodes = [outcome.episode for outcome in outcomes]
        self._is_paid_early |= any(map(pays_early, episodes))
        if repeats := [(e.reward[1:] == e.reward[:-1]).mean() for e in episodes if len(e) > 1]:
            self._rewards_are_flat = fmean(repeats) > 0.5
        if lengths := [episode.steps for episode in unbundled(episodes) if episode.complete]:
            self._length = fmean(lengths)
        ended = [row for request, own, _ in outcomes if request.tag != _WALK for row in self._ended(request.job, own)]
        self._remember(ended)
        if not (math.isnan(latest := _mean_return(ended, 0)) or self._learning is None or self.is_warming_up):
            report.metrics["exploration_return"] = latest
        if self.is_warming_up and any(map(len, episodes)):
            self.is_warming_up = self.steps < self.config.exploration.warmup_steps
        if not self.is_warming_up:
            if self._random_return is None and self._recent and not self.config.init_from:
                self._random_return = _usual([episode[1] for episode in self._recent])
            for side in self._sides:
                side.records.note_learner(self.recent_return(side.index), self.steps, is_noiseless=False)

    def _ended(self, job: Job, played: Episode) -> list[list[float]]:
        """The steps and each side's return, of the episodes that have ended. NaN for a side that wasn't measured."""
        ended: list[tuple[int, np.ndarray]] = []
        for episode in unbundled([played]):
            if (place := episode.place) is not None:
                self._place = None if place.is_over else place
                if place.is_over and episode.fault is None:
                    ended.append((len(place.actions), place.earned))
            elif episode.complete:
                ended.append((episode.steps, episode.earned))
        counted = [list(job.counted(side.agents)) for side in self._sides]
        return [[steps, *(float(paid[own].sum()) if own else math.nan for own in counted)] for steps, paid in ended]

    def _remember(self, ended: list[list[float]]) -> None:
        """Keep the latest two, and as many more as it takes to hold a full evaluation's steps."""
        recent = self._recent + ended
        steps_from_last = np.cumsum([episode[0] for episode in reversed(recent)])
        count = max(2, 1 + int(steps_from_last.searchsorted(self.config.evaluation.steps)))
        self._recent = recent[-count:]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._place = state["place"] and Place(*state["place"])
