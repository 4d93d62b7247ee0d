"""Jobs on seeds that the run has not used before."""

from statistics import fmean
from typing import Any

from erl import seeds
from erl.episode import Job, Player
from erl.rollout.config import ExplorationConfig

_WALK_SIGMA, _WALK_CORRELATION = 0.8, 0.9
_BOLD_REACH, _BOLD_CORRELATION = 4, 0.7
"""A bold deviation is up to this many times the usual one, or as many times smaller."""


class FreshJobs:
    def __init__(self, seed: int, exploration: ExplorationConfig) -> None:
        self._seed = seed
        self._exploration = exploration
        self._count = 0

    def seed(self) -> int:
        self._count += 1
        return seeds.episode_seed(self._seed, "episode", self._count)

    def noisy(self, players: tuple[Player | None, ...], steps: int) -> Job:
        """With the exploration noise that is due after `steps` steps. The seed picks its deviation from the range."""
        seed = self.seed()
        low, high = self._exploration.sigma
        sigma = low + (high - low) * seed / 2**31
        return Job(players, seed, sigma * self._exploration.scale.at(steps))

    def wandering(self, players: tuple[Player, ...]) -> Job | None:
        """At times, a random walk of the actions. With no reward to follow, an actor drifts to its limits and stays."""
        if not self._exploration.wander or (seed := self.seed()) / 2**31 >= self._exploration.wander:
            return None
        idle = tuple(player._replace(genome=0 * player.genome) for player in players)
        return Job(idle, seed, _WALK_SIGMA, correlation=_WALK_CORRELATION)

    def bold(self, players: tuple[Player, ...], steps: int) -> Job:
        """With a far wider range of noise. That finds rare rewards, and would slow a learner that has plenty."""
        if not self._exploration.wander:
            return self.noisy(players, steps)
        seed = self.seed()
        sigma = fmean(self._exploration.sigma) * _BOLD_REACH ** (2 * seed / 2**31 - 1)
        return Job(players, seed, sigma * self._exploration.scale.at(steps), correlation=_BOLD_CORRELATION)

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count = state["count"]
