"""Exploring where the returns say nothing."""

import numpy as np
import pytest

import erl
from tests.support import small, stored_rows
from tests.toys.simple import Match, Silent


@pytest.mark.parametrize(("env", "wander", "part"), [(Silent, 0.5, 0.5), (Silent, 0, 0), (Match, 0.5, 0)])
def test_episodes_are_random_walks_only_while_returns_tie(env, wander, part):
    settings = {"exploration.wander": wander, "exploration.sigma": 0, "learner.updates_per_step": 0}
    with erl.Trainer(**small(env, steps=3000, pop_size=0, set=settings | {"evolution.trial_share": 0})) as trainer:
        trainer.run()
        actions = stored_rows(trainer)["action"][-11 * 200 :].reshape(200, 11, 2)
    assert (np.abs(actions).max(axis=(1, 2)) > 0.6).mean() == pytest.approx(part, abs=0.1)


class Sparse(Match):
    """Pays only on the last step, and never the same."""

    def step(self, action):
        seen, reward, terminated, truncated, info = super().step(action)
        return seen, reward * (terminated or truncated), terminated, truncated, info


@pytest.mark.parametrize(
    ("env", "settings", "most"),
    [
        (Sparse, {}, 0.8),
        (Sparse, {"exploration.wander": 0}, 0.3),
        (Sparse, {"replay.spread_late_rewards": "always"}, 0.2),
        (Match, {}, 0.3),
    ],
)
def test_the_noise_has_a_wider_range_only_while_rewards_are_flat_and_not_spread(env, settings, most):
    settings = settings | {"learner.updates_per_step": 0}
    with erl.Trainer(**small(env, steps=3000, pop_size=0, set=settings)) as trainer:
        for _ in range(5):
            trainer.round()
        deviations = [trainer._run.training.exploration.next_request().job.noise for _ in range(500)]
    assert max(deviations) == pytest.approx(most, rel=0.05) and np.median(deviations) == pytest.approx(0.2, rel=0.2)
