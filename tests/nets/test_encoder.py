from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from erl.encoding import Tiling
from erl.envs.codec.observations import ObservationCodec, mark_grids
from erl.envs.codec.spaces import describe
from erl.learners.experience import RowRuns, features_at
from erl.nets.cameras import ShallowCamera
from erl.nets.team import TeamNetwork
from erl.replay import Replay, ReplayConfig
from erl.training.scales import Scales
from tests.support import blueprint_of, random_episode

CAMERAS = Dict(a=Box(0, 255, (9, 12, 3), np.uint8), b=Box(0, 1, (1, 8, 8)), c=Box(-1, 1, (2,)))


@pytest.mark.parametrize("space", [Box(-1, 1, (3,)), CAMERAS], ids=["vector", "cameras"])
@pytest.mark.parametrize(
    "actor",
    [
        {},
        {"history": 3},
        {"memory": "lstm"},
        {"memory": "gru", "history": 2},
        {"sub_policies": 2, "history": 2},
        {"sub_policies": 3, "memory": "lstm"},
    ],
    ids=str,
)
def test_features_from_replay_equal_those_met_while_acting(space, actor):
    """Acting starts each episode from nothing, so this also shows that replay leaks nothing across an end."""
    blueprint, rng = blueprint_of((space, Discrete(2)), **actor), np.random.default_rng(0)
    network, replay = TeamNetwork(blueprint, 0), Replay(blueprint.spec, ReplayConfig())
    replay.add(episodes := [random_episode(blueprint.spec, steps, rng) for steps in (13, 2, 9)], [True] * 3)
    network.encoding += 0.02  # so that the last action counts
    met, (encoder,) = [], network.encoders
    for episode in episodes:
        memory, actions = torch.zeros(1, network.memory_size), np.pad(episode.action, ((0, 1), (0, 0)))
        for vector, pixels, action in zip(*map(torch.tensor, (episode.vector, episode.pixels, actions)), strict=True):
            features, memory = encoder.step(vector[None], pixels[None] / 255, memory)
            memory = encoder.with_action(memory, action[None])
            met.append(features)
    rebuilt = features_at(network, replay, torch.arange(replay.next_id))
    torch.testing.assert_close(rebuilt, torch.cat(met), atol=2e-5, rtol=0)
    if "memory" in actor:
        rows = replay.sequences(torch.tensor([12, 14, 20]), steps=4)
        in_sequences = features_at(network, replay, rows, RowRuns(replay.earlier(rows[:3], 20), 24))
        torch.testing.assert_close(in_sequences, rebuilt[rows], atol=1e-5, rtol=0)


@pytest.mark.parametrize("size", [(5, 5), (7, 10), (16, 24), (36, 48), (84, 84), (210, 160)])
def test_the_tiles_leave_out_no_pixel_and_their_number_is_bounded(size):
    camera = ShallowCamera(Tiling((1, *size), most=8), features=4)
    assert (camera.down.sum(dim=0) > 0).all() and (camera.across.sum(dim=1) > 0).all()
    assert camera.summary.in_features <= 16 * 8 * 8


def test_on_a_grid_the_camera_is_a_usual_convolution():
    camera, grids = ShallowCamera(Tiling((2, 7, 9), most=8), features=4), torch.rand(5, 2, 7, 9)
    filtered = torch.nn.functional.conv2d(grids, camera.convolution.weight, camera.convolution.bias).relu()
    torch.testing.assert_close(camera(grids), camera.norm(camera.summary(filtered.flatten(1))).tanh())


@pytest.mark.parametrize("high", [1, 10])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool])
def test_planes_of_flags_or_small_numbers_are_an_image_that_loses_nothing(dtype, high):
    space = Box(0, 1 if dtype is bool else high, (9, 8, 2), dtype, seed=0)
    codec, grid = ObservationCodec(mark_grids(describe(space))), space.sample()
    assert codec.images == ((2, 9, 8),) and not ObservationCodec(describe(space)).images
    np.testing.assert_array_equal(codec.decode(np.zeros(0), codec.pixels(grid)[0][0]), grid)


def test_dim_pixels_are_scaled_to_look_like_bright_ones():
    blueprint, rng = blueprint_of((Box(0, 255, (8, 8, 3), np.uint8), Discrete(2))), np.random.default_rng(0)
    dim, features = random_episode(blueprint.spec, 20, rng), []
    dim.pixels[:] %= 10
    for episode in dim, replace(dim, pixels=dim.pixels * 20 + 30):
        network, scales = TeamNetwork(blueprint, 0), Scales(blueprint)
        scales.add([episode])
        network.scale_pixels(scales.pixel_scales())
        features.append(network.perceive(torch.zeros(21, 0), torch.tensor(episode.pixels), torch.zeros(21, 0))[0])
    torch.testing.assert_close(*features, atol=1e-3, rtol=0)


def test_a_masters_choice_holds_between_its_turns():
    network, choices = TeamNetwork(blueprint_of(sub_policies=3, sub_policy_steps=4), 0), []
    memory = torch.zeros(50, network.memory_size)
    for vector in torch.randn(12, 50, 3, generator=torch.Generator().manual_seed(0)):
        features, memory = network.encoders[0].step(vector, torch.zeros(50, 0), memory)
        choices.append(network.actor(0).logits(features).argmax(dim=1))
    assert torch.stack(choices).diff(dim=0).any(dim=1).tolist() == [t % 4 == 0 for t in range(1, 12)]


def test_every_layout_of_a_picture_gives_the_same_pixels():
    picture = np.random.default_rng(0).integers(256, size=(3, 8, 10), dtype=np.uint8)
    for value in picture, picture.transpose(1, 2, 0), picture / 255, picture.transpose(1, 2, 0).astype("f"):
        codec = ObservationCodec(describe(Box(0, 1 if value.max() <= 1 else 255, value.shape, value.dtype)))
        assert codec.images == ((3, 8, 10),)
        np.testing.assert_array_equal(codec.pixels(value)[0][0], picture.reshape(-1))


def test_replay_keeps_a_frame_once_and_genomes_hold_no_encoder():
    blueprint = blueprint_of((Box(0, 255, (84, 84, 3), np.uint8), Discrete(2)), history=4)
    replay = Replay(blueprint.spec, ReplayConfig(capacity=100))
    assert sum(column.nbytes for column in replay.columns.values()) < 1.01 * 100 * 84 * 84 * 3
    network = TeamNetwork(blueprint, 0)
    assert len(network.genome) == blueprint.parameters(blueprint.actors[0])
