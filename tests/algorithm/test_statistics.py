from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn

import erl
from erl.algorithm.statistics import WarmUpScales
from erl.learners.td3.learner import _outcomes_come_late
from erl.replay import Replay, ReplayConfig
from tests.support import blueprint_of, random_episode, small
from tests.toys.simple import Constant


@pytest.mark.parametrize("sparse", [0, 1, 40])
def test_each_dense_feature_has_unit_variance_and_the_sparse_ones_share_one(sparse):
    blueprint, rng = blueprint_of((Box(-9, 9, (3 + sparse,)), Box(-1, 1, (1,)))), np.random.default_rng(0)
    statistics, seen = WarmUpScales(blueprint), []
    for steps in 50, 700, 300:
        vector = np.hstack(
            [rng.normal([0, 5, -80], [1, 0.1, 30], (steps + 1, 3)), rng.random((steps + 1, sparse)) < 0.2]
        )
        episode = replace(random_episode(blueprint.spec, steps, rng), vector=vector, acting=np.ones((steps, 1), bool))
        statistics.add([episode])
        seen.append(vector[:-1])
    shift, scale = statistics.normaliser()
    features = (np.concatenate(seen) - shift) * scale
    np.testing.assert_allclose(features[:, 1:3].mean(axis=0), 0, atol=1e-4)
    assert shift[0] == 0 and not shift[3:].any()
    np.testing.assert_allclose(
        [*features[:, :3].var(axis=0), features[:, 3:].var(axis=0).sum()], [1, 1, 1, sparse > 0], 1e-4
    )


@pytest.mark.parametrize(
    ("paid", "terminates", "agents", "late"),
    [
        (100, False, 1, False),
        (60, False, 1, False),
        (40, False, 1, True),
        (100, True, 1, True),
        (100, False, 2, True),
    ],
)
def test_outcomes_are_prompt_only_for_one_agent_who_is_mostly_paid_and_never_terminates(paid, terminates, agents, late):
    blueprint = blueprint_of(*[(Box(-9, 9, (3,)), Box(-1, 1, (1,)))] * agents)
    episode = random_episode(blueprint.spec, 100, np.random.default_rng(0))
    terminated, reward = np.zeros_like(episode.terminated), np.zeros_like(episode.reward)
    terminated[-1], reward[:paid] = terminates, -1
    replay = Replay(blueprint.spec, ReplayConfig(), torch.device("cpu"))
    replay.add([replace(episode, terminated=terminated, reward=reward, acting=np.ones((100, agents), bool))], [False])
    assert _outcomes_come_late(replay) == late


@pytest.mark.parametrize(
    ("terminates", "changes", "n_step", "activation"),
    [
        (True, {}, 3, nn.ELU),
        (False, {}, 1, nn.ReLU),
        (False, {"learner.n_step": 5}, 5, nn.ReLU),
        (False, {"learner.critic_activation": "elu"}, 1, nn.ELU),
    ],
)
def test_the_warm_up_settles_only_what_is_on_auto_and_a_resumed_run_keeps_it(terminates, changes, n_step, activation):
    for steps in 500, 700:
        options = small(
            Constant, steps=steps, env_kwargs={"terminates": terminates}, set={"learner.method": "td3"} | changes
        )
        with erl.Trainer(**options, out="run", resume=True) as trainer:
            trainer.run()
            learner = trainer.learner
            assert learner.bursts and learner.rule(trainer._loop.replay, steps).n_step == n_step
            assert isinstance(learner.nets.target_critic.critics[0].layers[1], activation)
