"""Jobs with exploration noise. A job's seed also picks its standard deviation."""

from collections.abc import Sequence
from statistics import fmean

from erl.episode import Job, Player
from erl.rollout.config import ExplorationConfig

_WALK_SIGMA, _WALK_CORRELATION = 0.8, 0.9
_BOLD_REACH, _BOLD_CORRELATION = 4, 0.7
"""A bold deviation is up to this many times the usual one, or as many times smaller."""


def noisy_job(players: tuple[Player | None, ...], seed: int, config: ExplorationConfig, steps: int) -> Job:
    """With the noise that is due after `steps` steps."""
    low, high = config.sigma
    return Job(players, seed, (low + (high - low) * seed / 2**31) * config.scale.at(steps))


def bold_job(players: tuple[Player, ...], seed: int, config: ExplorationConfig, steps: int) -> Job:
    """With a far wider range of noise. That finds rare rewards, and would slow a learner that has plenty."""
    sigma = fmean(config.sigma) * _BOLD_REACH ** (2 * seed / 2**31 - 1)
    return Job(players, seed, sigma * config.scale.at(steps), correlation=_BOLD_CORRELATION)


def wandering_job(players: Sequence[Player], seed: int) -> Job:
    """A random walk of the actions. With no reward to follow, an actor drifts to its limits and stays there."""
    idle = tuple(player._replace(genome=0 * player.genome) for player in players)
    return Job(idle, seed, _WALK_SIGMA, correlation=_WALK_CORRELATION)
