from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box

from erl.collect.collector import Collector, Setup
from erl.collect.config import RolloutConfig
from erl.envs.source import EnvSource
from erl.nets.team import TeamNetwork
from erl.play import Batch, Job, Normaliser
from tests.toys.awkward import Clock, Old, Poisoned, Spaces

ENVS = {
    "terminations": "Hopper-v5",
    "several blocks": "Pendulum-v1",
    "behaviour": "erl/Maze-v0",
    "one array": Clock,
    "old API": Old,
    "integer actions": partial(Spaces, action_space=Box(0, 3, (2,), np.int64), present=list, reward=np.float32),
    "bad reward": partial(Poisoned, "reward", np.inf),
    "bad observation": partial(Poisoned, "observation", np.nan),
    "bad start": partial(Spaces, present=lambda x: x * np.nan),
}


@pytest.mark.parametrize(("cap", "limit"), [(None, np.inf), (None, 13), (4, 8)])
@pytest.mark.parametrize("env", ENVS)
@pytest.mark.parametrize("repeat", [1, 3])
def test_the_short_loop_plays_the_same_episodes_as_the_general_one(env, cap, limit, repeat):
    source, rollout = EnvSource(ENVS[env], action_repeat=repeat), RolloutConfig(max_episode_steps=cap)
    short, general = (Collector(Setup(source, rollout=rollout)) for _ in "ab")
    general.watcher = lambda: None
    player, width = TeamNetwork(short.blueprint, 0).player(0), short.env.spec.vector
    player = player._replace(normaliser=Normaliser(*np.full((2, width), 0.5, "f")))
    jobs = [Job((player if seed else None,), seed, 0.3) for seed in range(6)]
    batch = Batch(jobs, limit=limit)
    for ours, theirs in zip(short.play(batch), general.play(batch), strict=True):
        for name, column in vars(ours.segment).items():
            np.testing.assert_equal(column, getattr(theirs.segment, name), name, strict=True)
        (result,), (other,) = ours.results, theirs.results
        np.testing.assert_equal(result._replace(earned=0), other._replace(earned=0))
        assert result.earned == pytest.approx(other.earned) and ours.numbers == pytest.approx(theirs.numbers)
        assert (ours.job, ours.steps) == (theirs.job, theirs.steps)
    path = "Fleet" if repeat > 1 and short.env.spec.mask else "Solo"
    assert (type(short.path).__name__, type(general.path).__name__) == (path, "Fleet")
