import warnings

import numpy as np
import pytest

import erl
from erl.envs.source import EnvSource
from tests.support import train


def test_a_task_plays_as_the_suite_itself_does_and_its_limit_is_a_truncation():
    ours = EnvSource("dm_control:cartpole-swingup").make()
    with warnings.catch_warnings(action="ignore"):
        from dm_control import suite
    theirs = suite.load("cartpole", "swingup", {"random": 5}, {"flat_observation": True})
    ours.reset(seed=1)
    np.testing.assert_array_equal(ours.reset(seed=5)[0], theirs.reset().observation["observations"])
    for action in np.random.default_rng(0).uniform(-1, 1, (1000, 1)):
        observation, reward, terminated, truncated, _ = ours.step(action)
        moment = theirs.step(action)
        assert (reward, terminated, truncated) == (moment.reward, False, moment.last())
    assert truncated
    np.testing.assert_array_equal(observation, moment.observation["observations"])


def test_a_policy_finds_its_task_again():
    run = train("dm_control:cartpole-balance", steps=100, env_kwargs={"time_limit": 0.2})
    (total,) = erl.evaluate(erl.load_policy(run.path), episodes=1)
    assert 15 < total <= 20


@pytest.mark.parametrize(
    ("name", "hint"), [("cheetah_run", "Did you mean dm_control:cheetah-run"), ("", "The domains are acrobot")]
)
def test_a_wrong_task_names_its_neighbours(name, hint):
    with pytest.raises(erl.ErlError, match=hint):
        train(f"dm_control:{name}")
