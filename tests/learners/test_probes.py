"""Envs whose true values are known, so that a wrong target fails one named test."""

import numpy as np
import pytest
import torch

import erl
from tests.support import small, train
from tests.toys.simple import Constant, Delayed, Match

pytestmark = pytest.mark.parametrize("engine", ["numba", "torch"])


def learned_values(env, engine, observations, **settings):
    fixed = {"learner.engine": engine, "learner.gamma": 0.5, "learner.tau": 0.1, "evolution.pop_size": 0}
    trainer = erl.Trainer(**small(env, steps=1500, set=fixed | settings))
    trainer.run()
    learner, (shift, scale) = trainer.learner, trainer._loop.normaliser
    states = torch.tensor((np.array(observations, "f")[:, None] - shift) * scale)
    return (learner.value(0, states, torch.zeros(len(states), 1)) / learner.reward_scale).tolist()


def test_termination_does_not_bootstrap(engine):
    assert learned_values(lambda: Constant(terminates=True), engine, [0]) == pytest.approx([1], abs=0.05)


def test_time_limit_still_bootstraps(engine):
    assert learned_values(lambda: Constant(terminates=False), engine, [0]) == pytest.approx([2], abs=0.1)


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_late_reward_is_discounted(engine, n_step):
    values = learned_values(Delayed, engine, [0, 1, 2], **{"learner.n_step": n_step})
    assert values == pytest.approx([0.25, 0.5, 1], abs=0.05)


def test_the_actor_learns_what_the_observation_asks(engine):
    settings = {"learner.engine": engine, "learner.gamma": 0, "learner.penalty": 0.01, "evolution.pop_size": 0}
    assert train(Match, steps=3500, set=settings).summary["test_return"] > -0.5
