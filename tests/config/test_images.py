"""The settings that large images get."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from erl.config.layers import build_config
from erl.replay.lengths import Lengths
from tests.support import blueprint_of


@pytest.mark.parametrize(
    ("side", "source", "batch_size", "updates_per_step"),
    [
        (84, "default", 32, 0.25),
        (84, "dqn", 32, 0.25),
        (10, "default", 64, 0.5),
        (84, "ppo", 64, 0.5),
        (84, {"learner": {"batch_size": 256}}, 256, 0.25),
        (84, {"learner": {"updates_per_step": 1}}, 32, 1),
        (84, {"format": 1}, 128, 0.5),
    ],
)
def test_large_images_get_lighter_updates_unless_those_are_set(side, source, batch_size, updates_per_step):
    spec = blueprint_of((Box(0, 255, (4, side, side), np.uint8), Discrete(2))).spec
    config = build_config(source)
    for own in config, build_config(config.stored()):
        learner = own.for_env(spec).for_task(spec, 1, Lengths()).learner
        assert (learner.batch_size, learner.updates_per_step) == (batch_size, updates_per_step)
