"""The batch and the updates that a camera or a memory gets."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import erl
from erl.config.layers import build_config
from erl.learners.cost import _dispatch_work
from erl.replay.lengths import Lengths
from tests.support import blueprint_of


def chosen(space, source="default", **sections):
    """The learner's settings, and the multiplications that they spend on a step, with PyTorch's overhead."""
    spec = blueprint_of((space, Discrete(2))).spec
    config = build_config(source, **sections).for_env(spec).for_task(spec, 1, Lengths())
    learner, blueprint = config.learner, config.blueprint(spec)
    return learner, learner.updates_per_step * (learner.update_work(blueprint) + _dispatch_work(learner, blueprint))


def camera(side):
    return Box(0, 255, (side, side, 3), np.uint8)


@pytest.mark.parametrize("source", ["dqn", "sac"])
@pytest.mark.parametrize("actor", [{}, {"history": 4}, {"memory": "gru"}, {"camera": "deep"}], ids=str)
def test_a_larger_image_costs_more_but_far_less_than_in_proportion(source, actor):
    work = np.array([chosen(camera(side), source, actor=actor)[1] for side in (5, 7, 10, 20, 36, 57, 58, 84, 200)])
    assert (work[1:] > 0.93 * work[:-1]).all()  # the updates are rounded to two digits
    assert work[0] < work[-1] < 60 * work[0]


@pytest.mark.parametrize("width", [3, 3000])
def test_plain_vectors_keep_the_usual_settings(width):
    learner, _ = chosen(Box(-1, 1, (width,)))
    assert (learner.batch_size, learner.updates_per_step) == (64, 0.5)


def test_what_is_set_stays():
    learner, _ = chosen(camera(84), learner={"batch_size": 256, "updates_per_step": 1})
    assert (learner.batch_size, learner.updates_per_step) == (256, 1)


def test_a_memorys_batch_holds_four_sequences():
    assert chosen(Box(-1, 1, (3,)), actor={"memory": "gru"})[0].batch_size == 4 * 32


def test_the_images_section_is_explained_in_a_new_file_and_dropped_from_a_stored_one():
    with pytest.raises(erl.ErlError, match=r"Set learner\.batch_size and learner\.updates_per_step"):
        build_config({"images": {"batch_size": 16}})
    assert build_config({"format": 3, "images": {"batch_size": 16}}).actor.camera == "deep"
