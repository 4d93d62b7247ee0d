"""Envs whose true values are known, so that a wrong target fails one named test."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import erl
from tests.support import small, train
from tests.toys.simple import Constant, Delayed, Match

pytestmark = pytest.mark.parametrize("learner", ["td3 numba", "td3 torch", "sac numba", "sac torch"])

UNCENTRED = {"sac": {"centre_rewards": False}, "td3": {}}


def settings_of(learner, **more):
    method, engine = learner.split()
    own = {"td3": {"penalty": 0.01}, "sac": {"temperature": 1e-4, "atoms": 21}}[method]
    quick = {"method": method, "engine": engine, "gamma": 0.5, "tau": 0.2, "critic_lr": 5e-3, "actor_lr": 5e-3}
    return {f"learner.{key}": value for key, value in (quick | own | more).items()} | {"evolution.pop_size": 0}


def learned_values(env, learner, observations, actions=None, steps=700, **settings):
    trainer = erl.Trainer(**small(env, steps=steps, set=settings_of(learner, **settings)))
    trainer.run()
    shift, scale = trainer._run.training.network.normaliser
    states = torch.tensor((np.array(observations, "f")[:, None] - shift) * scale)
    return trainer.critic(states, torch.zeros(len(states), 1) if actions is None else actions).tolist()


def test_termination_does_not_bootstrap(learner):
    values = learned_values(lambda: Constant(terminates=True), learner, [0], steps=1500)
    assert values == pytest.approx([1], abs=0.05)


def test_time_limit_still_bootstraps(learner):
    assert learned_values(lambda: Constant(terminates=False), learner, [0]) == pytest.approx([2], abs=0.1)


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_late_reward_is_discounted(learner, n_step):
    values = learned_values(Delayed, learner, [0, 1, 2], n_step=n_step, **UNCENTRED[learner[:3]])
    assert values == pytest.approx([0.25, 0.5, 1], abs=0.05)


def test_the_actor_learns_what_the_observation_asks(learner):
    assert train(Match, steps=900, set=settings_of(learner, gamma=0)).summary["test_return"] > -0.6


class Once(gymnasium.Env):
    """Option 1 pays 1 and is allowed only at the first step, so a target that used it would double its value."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        return [0], {}

    def step(self, action):
        return [0], float(action), False, True, {"action_mask": [1, 0]}


def test_a_target_never_uses_a_forbidden_action(learner):
    assert learned_values(Once, learner, [0, 0], torch.eye(2)) == pytest.approx([0, 1], abs=0.1)
