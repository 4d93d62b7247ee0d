import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from erl.envs.codec.observations import ObservationCodec
from erl.envs.codec.spaces import describe
from erl.nets.team import Observations, TeamNetwork
from erl.replay import Replay, ReplayConfig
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
    met = []
    for episode in episodes:
        memory = torch.zeros(1, network.memory_size)
        for vector, pixels in zip(torch.tensor(episode.vector), torch.tensor(episode.pixels), strict=True):
            features, memory = network.encoders[0].step(vector[None], pixels[None] / 255, memory)
            met.append(features)
    rebuilt = network.features(Observations(*replay.window(torch.arange(replay.next_id), blueprint.window)))
    torch.testing.assert_close(rebuilt, torch.cat(met), atol=1e-5, rtol=0)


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
    assert len(network.genome) == blueprint.parameters(blueprint.actors[0]) < len(network.encoding) / 10
