"""The noise of the learner's episodes, and exploring where the returns say nothing."""

import numpy as np
import pytest

import erl
from erl.config.layers import build_config
from tests.support import small, stored_rows
from tests.toys.simple import Match


class Silent(Match):
    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, 0.0, *rest


@pytest.mark.parametrize(("env", "wander", "part"), [(Silent, 0.5, 0.5), (Silent, 0, 0), (Match, 0.5, 0)])
def test_episodes_are_random_walks_only_while_returns_tie(env, wander, part):
    settings = {"exploration.wander": wander, "exploration.sigma": 0, "learner.updates_per_step": 0}
    with erl.Trainer(**small(env, steps=3000, pop_size=0, set=settings | {"evolution.trial_share": 0})) as trainer:
        trainer.run()
        actions = stored_rows(trainer)["action"][-11 * 200 :].reshape(200, 11, 2)
    assert (np.abs(actions).max(axis=(1, 2)) > 0.6).mean() == pytest.approx(part, abs=0.1)


def test_the_default_draws_mostly_small_deviations_and_a_range_that_is_set_is_even():
    assert build_config().exploration.deviation(0.5) == pytest.approx(0.2)
    assert build_config(set={"exploration.sigma": [0.05, 0.8]}).exploration.deviation(0.5) == pytest.approx(0.425)
