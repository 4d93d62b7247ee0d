"""Who plays when no other source does: at first the warm-up, and then the learner."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median_low
from typing import Any

import numpy as np

from erl import seeds
from erl.collect.config import ExplorationConfig
from erl.config.schema import Config
from erl.play import Job, Place, Player, results_of
from erl.replay.late_rewards import LateRewards
from erl.state import Saved
from erl.training.champion import Side, champions
from erl.training.league import League
from erl.training.learning import Learning
from erl.training.shares import Records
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


def bold_job(players: tuple[Player, ...], seed: int, config: ExplorationConfig, steps: int, reach: float) -> Job:
    """With correlated noise over a wide range. That finds rare rewards, and would slow a learner that has plenty."""
    sigma = fmean(config.sigma) * reach ** (2 * seed / 2**31 - 1)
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


class Explorer(Source):
    """Its jobs depend on its own episodes and on the learner alone, so no other source can change them."""

    _seeds: Saved[int] = 0
    _length: Saved[float] = 0.0
    """The mean of its latest round's episodes."""
    _recent: Saved[list[list[float]]]
    """The steps and each side's return, of its latest episodes."""
    _rewards_are_flat: Saved[bool] = False
    """Most of its latest steps paid just what the one before did."""
    has_had_a_round = True
    """The other sources wait for this."""

    def __init__(self, config: Config, sides: Sequence[Side], league: League) -> None:
        self.config, self._sides, self._league = config, sides, league
        self._recent = []

    @property
    def steps_left(self) -> float:
        return math.inf

    def recent_return(self, side: int) -> float:
        return _mean_return(self._recent, side)

    def plan(self, now: Situation) -> list[Request]:
        steps = min(self.config.rollout.round_steps, self.steps_left)
        count = round(steps / self._length) if self._length else 1
        players = self._players()
        return [self._matched(self._request(players)) for _ in range(max(1, count))]

    def next_request(self, held_for: int = 0) -> Request:
        """Episodes that go on across rounds need their match to be `held_for` some steps."""
        return self._matched(self._request(self._players()), held_for)

    def _matched(self, request: Request, held_for: int = 0) -> Request:
        seed = seeds.derive(self.config.seed, "held match", self.steps // held_for) if held_for else request.job.seed
        return request._replace(job=self._league.practice(request.job, seed))

    def forget(self) -> None:
        self._recent = []

    @abstractmethod
    def _players(self) -> tuple[Any, ...]:
        """One for each side. None plays at random."""

    @abstractmethod
    def _request(self, players: tuple[Any, ...]) -> Request:
        """For their next episode."""

    def _next_seed(self) -> int:
        self._seeds += 1
        return seeds.episode_seed(self.config.seed, "episode", self._seeds)

    def _note(self, outcomes: Sequence[Outcome]) -> list[list[float]]:
        """Returns the steps and each side's return, of the episodes that have ended. NaN for a side that sat out."""
        rewards = [outcome.played.segment.reward for outcome in outcomes]
        if repeats := [(reward[1:] == reward[:-1]).mean() for reward in rewards if len(reward) > 1]:
            self._rewards_are_flat = fmean(repeats) > 0.5
        if lengths := [result.steps for result in results_of(own.played for own in outcomes) if result.complete]:
            self._length = fmean(lengths)
        ended = []
        for (job, _, tag), played, _ in outcomes:
            counted = [job.counted(side.agents) for side in self._sides]
            for result in played.results:
                if result.complete and tag != _WALK:
                    ended.append([result.steps, *(result.return_of(own) if own else math.nan for own in counted)])
        for side, episode in itertools.product(self._sides, ended):
            side.records.note_episode(episode[1 + side.index])
        self._remember(ended)
        return ended

    def _remember(self, ended: list[list[float]]) -> None:
        """Keep the latest two, and as many more as it takes to hold a full evaluation's steps."""
        recent = self._recent + ended
        steps_from_last = np.cumsum([episode[0] for episode in reversed(recent)])
        count = max(2, 1 + int(steps_from_last.searchsorted(self.config.evaluation.steps)))
        self._recent = recent[-count:]


class WarmUp(Explorer):
    """Random play, or that of a trained start with noise."""

    is_over = False
    _records: Saved[list[Records]]
    """They hold its best episode, before there is an evaluation to save them."""

    def __init__(self, config: Config, sides: Sequence[Side], league: League) -> None:
        super().__init__(config, sides, league)
        self._records = [side.records for side in sides]

    @property
    def steps_left(self) -> float:
        return max(1, self.config.exploration.warmup_steps - self.steps)

    def _players(self) -> tuple[Player | None, ...]:
        return tuple(side.champion.start.player if self.config.starts_trained else None for side in self._sides)

    def _request(self, players: tuple[Player | None, ...]) -> Request:
        return Request(noisy_job(players, self._next_seed(), self.config.exploration, steps=0), "warm-up")

    def record(self, outcomes: Sequence[Outcome], report: RoundReport) -> None:
        self._note(outcomes)
        has_stored = any(outcome.played.segment.acting.any() for outcome in outcomes)
        self.is_over = has_stored and self.steps >= self.config.exploration.warmup_steps


class Exploration(Explorer):
    """The learner's own episodes. With no learner, the champions fill spare slots in its place."""

    has_had_a_round: Saved[bool]
    _place: Saved[Place | None] = None
    _random_return: Saved[float | None] = None
    """The usual one of the first episodes."""

    def __init__(
        self,
        config: Config,
        sides: Sequence[Side],
        league: League,
        learning: Learning | None,
        late_rewards: LateRewards,
        can_pause: bool,
    ) -> None:
        """`can_pause` says that an episode can wait between two rounds, for a learner that wants stretches."""
        super().__init__(config, sides, league)
        self._learning, self._late_rewards = learning, late_rewards
        self._stretch = learning.learner.stretch if learning and can_pause else 0
        self.has_had_a_round = learning is None

    def take_over(self, warm_up: WarmUp) -> None:
        self.load_state_dict(self.state_dict() | warm_up.state_dict())
        self._note_progress()

    def plan(self, now: Situation) -> list[Request]:
        if not self._stretch:
            return super().plan(now)
        request = self.next_request()
        return [request._replace(job=replace(request.job, stretch=self._stretch, place=self._place))]

    def forget(self) -> None:
        super().forget()
        self._place = None

    def record(self, outcomes: Sequence[Outcome], report: RoundReport) -> None:
        latest = _mean_return(self._note(outcomes), side=0)
        self._place, self.has_had_a_round = outcomes[-1].played.place, True
        if self._learning is not None and not math.isnan(latest):
            report.metrics["exploration_return"] = latest
        self._note_progress()

    def _note_progress(self) -> None:
        if self._random_return is None and self._recent and not self.config.starts_trained:
            self._random_return = _usual([episode[1] for episode in self._recent])
        for side in self._sides:
            side.records.note_learner(self.recent_return(side.index), self.steps, is_noiseless=False)

    def _players(self) -> tuple[Player, ...]:
        return self._learning.learner.explorers() if self._learning else champions(self._sides)

    def _request(self, players: tuple[Player, ...]) -> Request:
        """A sparse reward gives the learner nothing to follow, and its usual noise would find little."""
        noise, learning = self.config.exploration, self._learning
        if learning is None:
            return Request(noisy_job(players, self._next_seed(), noise, self.steps), "explore")
        sampling = learning.learner.sampling(learning.steps)
        may_wander = noise.wander > 0 and learning.learner.learns_from_all
        if may_wander and self._has_found_nothing() and self._next_seed() / 2**31 < noise.wander:
            return Request(wandering_job(players, self._next_seed()), "explore", _WALK)
        if may_wander and self._rewards_are_flat and sampling is None:
            return Request(bold_job(players, self._next_seed(), noise, learning.steps, self._reach()), "explore")
        job = noisy_job(players, self._next_seed(), noise, learning.steps)
        return Request(replace(job, sampling=sampling), "explore")

    def _reach(self) -> float:
        """Spread rewards rank whole episodes. With unequal noise the calmest would win, and teach it to stand still."""
        return 1 if self._late_rewards.are_spread else _BOLD_REACH

    def _has_found_nothing(self) -> bool:
        """Whether half of its recent episodes or more have the very return that random play had."""
        count = sum(episode[1] == self._random_return for episode in self._recent)
        return count >= max(2, len(self._recent) / 2)
