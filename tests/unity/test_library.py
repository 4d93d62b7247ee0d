"""An imitation of `mlagents_envs`'s `BaseEnv`, for what the real one can't be made to do."""

from types import SimpleNamespace

import numpy as np
import pytest

import erl
from erl.envs.source import EnvSource


class Steps(SimpleNamespace):
    def __len__(self):
        return len(self.agent_id)


class Library:
    """One sensor of 1x6x6, filled with `value`."""

    def __init__(self, value=0.0, name="GridSensor", agents=1):
        sensor = SimpleNamespace(shape=(1, 6, 6), dimension_property=(1, 2, 2), name=name)
        actions = SimpleNamespace(continuous_size=1, discrete_branches=(), empty_action=self.empty_action)
        self.behavior_specs = {"Reach?team=0": SimpleNamespace(observation_specs=[sensor], action_spec=actions)}
        self.value, self.agents = value, agents

    def empty_action(self, count):
        return SimpleNamespace(continuous=np.zeros((count, 1)), discrete=np.zeros((count, 0)))

    def get_steps(self, name):
        seen = np.full((self.agents, 1, 6, 6), self.value, np.float32)
        deciding = Steps(agent_id=range(self.agents), obs=[seen], reward=np.zeros(self.agents), action_mask=None)
        return deciding, Steps(agent_id=[])

    def reset(self, *_):
        pass

    step = set_actions = close = reset


def test_a_scene_whose_agents_are_silent_says_so():
    with pytest.raises(erl.ErlError, match="no agent in the scene asked for a decision"):
        EnvSource(Library(agents=0)).open()


@pytest.mark.parametrize("value", [2, -1, np.nan])
def test_values_that_an_image_cannot_hold_are_refused(value):
    with pytest.raises(erl.ErlError, match="the sensor GridSensor "):
        EnvSource(Library(value)).open()


def test_a_one_hot_grid_that_the_library_averaged_reads_full():
    env = EnvSource(Library(1 / 3, "Food-OneHot")).open()
    assert (env.reset(0).row.pixels == 255).all()
