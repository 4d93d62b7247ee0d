"""The setting `baseline`: a controller that plays the seeds of a run's last test."""

import math
from functools import partial
from typing import Any

from erl import seeds
from erl.collect.rollouts import Rollouts
from erl.errors import ErlError
from erl.play import Batch, Job, Played, results_of
from erl.policy.controllers import ControllerActors
from erl.training.training import Training

_TRIAL_STEPS = 5


def check_baseline(training: Training, rollouts: Rollouts) -> None:
    """Try it for a few steps, so that a mistake shows before the run and not after it."""
    if training.config.baseline is None:
        return
    if training.league.is_game:
        raise ErlError("a baseline plays all of an env's agents. In a game, drop it, and name the script in opponents.")
    _play(training, rollouts, 1, limit=_TRIAL_STEPS, env_values=training.curriculum.values)


def baseline_returns(training: Training, rollouts: Rollouts, episodes: int, deadline: float = math.inf) -> list[float]:
    """On the first so many seeds of a test, as far as there is time."""
    if training.config.baseline is None or not episodes:
        return []
    played = _play(training, rollouts, episodes, deadline=deadline, env_values=training.curriculum.last_values)
    return [result.return_of(training.sides[0].agents) for result in results_of(played) if result.is_over]


def _play(training: Training, rollouts: Rollouts, episodes: int, **bounds: Any) -> list[Played]:
    jobs = [Job((None,), seeds.episode_seed(training.config.seed, "test", k)) for k in range(episodes)]
    return rollouts.play_by(partial(ControllerActors, training.config.baseline), Batch(jobs, **bounds))
