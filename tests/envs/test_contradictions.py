from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import erl
from erl.cli.checks.env import check_env
from erl.config.layers import build_config
from tests.support import train
from tests.toys.awkward import Spaces
from tests.toys.playing import random_play
from tests.toys.teams import Shifts

IMAGE = (6, 6, 1)


def showing(space, value):
    return partial(Spaces, space, present=lambda _: value)


WRONG = {
    "observation[1] was 4 at step 0 of an episode, outside its space's bounds, -1 to 1": showing(
        Box(-1, 1, (2,)), np.float32([0, 4])
    ),
    "was 2 at step 0": showing(MultiBinary(2), [0, 2]),
    "holds whole numbers": showing(Box(0, 9, (1,), np.int64), [0.5]),
    "from 0.25 to 0.25, and its space is from 0 to 255": showing(Box(0, 255, IMAGE, np.uint8), np.full(IMAGE, 0.25)),
    "from 900 to 900": showing(Box(0, 255, IMAGE, np.int32), np.full(IMAGE, 900)),
    "It is uint8": showing(Box(0, 1, IMAGE), np.ones(IMAGE, np.uint8)),
    "has shape [3, 2], and its space has [2, 3]": showing(Box(-1, 1, (2, 3)), np.zeros((3, 2))),
    "has 'b', which its space lacks": showing(Dict(a=Discrete(2)), {"a": 0, "b": 1}),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_value_that_contradicts_its_space_is_warned_of_once(message, caplog, monkeypatch):
    random_play(WRONG[message], episodes=3)
    (said,) = caplog.messages
    assert message in said
    monkeypatch.setattr("erl.cli.checks.env._STEPS", 10)
    assert check_env(build_config(env=WRONG[message])).warnings.count(said) == 1


def test_two_workers_give_one_warning(caplog):
    train(partial(Spaces, present=lambda x: x + 5), steps=300, workers=2)
    assert caplog.text.count("outside its space's bounds") == 1


def test_a_fraction_is_no_choice():
    with pytest.raises(erl.ErlError, match="whole numbers"):
        random_play(showing(Discrete(3), 1.5))


class PositiveShifts(Shifts):
    def observation_space(self, agent):
        return Box(1, 3, (1,))

    def observe(self, agents):
        observations, infos = super().observe(agents)
        return {agent: value + 2 for agent, value in observations.items()}, infos


SOUND = [
    *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCarContinuous-v0", "Blackjack-v1", "FrozenLake-v1"),
    *(f"erl/{name}-v0" for name in ("Maze", "Masked", "Mixed", "Catch", "Cue", "Regimes")),
    PositiveShifts,
    partial(Spaces, Box(0, 1, IMAGE)),
    showing(Box(0, 255, IMAGE), np.zeros(IMAGE)),
    showing(Box(0, 0.1, (1,), np.float64), np.array([0.1])),
]


@pytest.mark.parametrize("env", SOUND)
def test_a_sound_env_gets_no_warning(env, caplog):
    random_play(env, episodes=3)
    assert not caplog.text
