"""The compiled cameras and GRU, held to PyTorch in every learner that has a kernel."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from erl.learners.experience import Experience
from erl.learners.learner import RewardScale, Sampled
from erl.learners.methods import METHODS
from erl.nets.team import TeamNetwork
from erl.play import Job, Normaliser
from erl.replay import Replay, ReplayConfig
from tests.support import blueprint_of, learner_of, random_episode

VECTOR, GRID = Box(-1, 1, (3,)), Box(0, 255, (7, 6, 2), np.uint8)
CAMERAS = Dict(a=Box(0, 255, (3, 20, 31), np.uint8), b=GRID, c=VECTOR)
GRU = {"memory": "gru", "memory_size": 16, "sequence_length": 4}
CASES = {
    "a grid": {"seen": [GRID]},
    "a GRU": {"seen": [VECTOR], "actor": GRU},
    "a GRU that warms up": {"seen": [GRID], "actor": GRU | {"sequence_length": 7, "history": 2}, "trained_steps": 2},
    "a GRU of single steps": {"seen": [VECTOR], "actor": GRU | {"sees_action": False}, "trained_steps": 1},
}
OFF_POLICY_CASES = {
    "priorities": {"seen": [VECTOR], "actor": GRU, "prioritized": True},
    "a teacher": {"seen": [GRID], "actor": GRU, "is_taught": True},
}


def build(method, engine, seen, actor=(), prioritized=False, is_taught=False, **settings):
    acted = Discrete(3) if method == "dqn" else Tuple([Box(-1, 1, (2,)), Discrete(2)])
    actor = {"hidden": (16,), "image_tiles": 3, "image_features": 8} | dict(actor)
    blueprint, rng = blueprint_of(*((space, acted) for space in seen), **actor), np.random.default_rng(0)
    spec = blueprint.spec
    replay = Replay(spec, ReplayConfig(capacity=300, prioritized=prioritized))
    episodes = [random_episode(spec, rng.integers(1, 20), rng, k % 3 > 0, len(seen) > 1) for k in range(40)]
    ids = replay.add(episodes, [k % 2 == 0 for k in range(40)])
    sizes = {"sac": {"critic_hidden": (24,), "shard_size": 16}, "td3": {"critic_hidden": (24,)}}.get(method, {})
    sizes = {"batch_steps": 1, "epochs": 2} if method == "ppo" else sizes
    learner = learner_of(blueprint, seed=1, method=METHODS[method], engine=engine, batch_size=32, **sizes, **settings)
    learner.network.genome.add_(0.01)  # so that the linear path passes a gradient back
    learner.network.scale_pixels([rng.uniform(0.5, 2, (2, c)) for own in blueprint.actors for c, _, _ in own.images])
    if is_taught:
        learner.restart(TeamNetwork(blueprint, seed=5).players(), attempt=0, rest_until=0)
        learner.network.encoding.mul_(0.9)
    learner.rescale(Normaliser(*rng.uniform(0.5, 1, (2, spec.vector)).astype("f")), RewardScale(0.5))
    return learner, replay, ids


def train(learner, replay, ids):
    if learner.config.method == "ppo":
        played = [Sampled(Job((None,), 0), own) for own in ids[-12:]]
        return learner.observe(played, Experience(replay, learner.network, 0.99, 0))[1]["critic_loss"]
    return learner.train(replay, 6, steps=1000)


def check_engines_agree(method, case):
    reference, compiled = (build(method, engine, **case) for engine in ("torch", "numba"))
    start = reference[0].state_dict()["weights"]
    assert train(*compiled) == pytest.approx(train(*reference), rel=1e-2)
    expected, got = reference[0].state_dict()["weights"], compiled[0].state_dict()["weights"]
    assert (expected["encoder"]["params"] != start["encoder"]["params"]).mean() > 0.5
    for name, parts in start.items():
        for part, before in parts.items():
            gap, change = (np.linalg.norm(expected[name][part] - other) for other in (got[name][part], before))
            assert gap <= 0.02 * change, (name, part)
    if reference[1].priorities:
        torch.testing.assert_close(compiled[1].priorities.tree, reference[1].priorities.tree, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("method", ["sac", "dqn", "td3", "ppo"])
@pytest.mark.parametrize("case", CASES)
def test_the_engines_agree(method, case):
    check_engines_agree(method, CASES[case])


@pytest.mark.parametrize("method", ["sac", "dqn"])
@pytest.mark.parametrize("case", OFF_POLICY_CASES)
def test_they_agree_with_priorities_and_a_teacher(method, case):
    check_engines_agree(method, OFF_POLICY_CASES[case])


def test_they_agree_for_a_team_of_unlike_agents_with_several_cameras():
    check_engines_agree("dqn", {"seen": [CAMERAS, VECTOR, CAMERAS], "actor": GRU | {"history": 2}})
