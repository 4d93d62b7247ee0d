"""The replay on a GPU, for which the meta device stands."""

import numpy as np
import pytest
import torch

import erl
from erl.config.layers import build_config
from erl.replay import Replay
from erl.replay.memory import row_bytes
from erl.runs import resources
from tests.support import blueprint_of, random_episode


def test_a_replay_is_allocated_once_at_the_size_that_was_checked():
    config, blueprint = build_config(steps=6000), blueprint_of()
    replay = Replay(blueprint.spec, config.replay, "meta")
    resources.reserve_replay(replay, config)
    column = replay.columns["vector"]
    replay.add([random_episode(blueprint.spec, 1, np.random.default_rng(0))] * 6000, [True] * 6000)
    checked = resources.memory_needs(config, blueprint, replay.device)["replay.capacity"]
    assert replay.columns["vector"] is column and replay.size * row_bytes(blueprint.spec, config.replay) == checked


def test_a_gpu_that_others_have_filled_is_explained(monkeypatch):
    def full(*_):
        raise torch.cuda.OutOfMemoryError

    config = build_config()
    replay = Replay(blueprint_of().spec, config.replay, "meta")
    monkeypatch.setattr(torch.Tensor, "new_empty", full)
    with pytest.raises(erl.ErlError, match=r"lower replay\.capacity"):
        resources.reserve_replay(replay, config)
