"""What can be shown of the GPU path without a GPU."""

from dataclasses import fields

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from erl.config.layers import build_config
from erl.learners.engines import Graphed, Stages
from erl.learners.methods import METHODS
from erl.replay import Replay, ReplayConfig
from erl.runs.resources import choose_device
from erl.training.lineage import States
from tests.learners.test_engines import MIXED, PLAIN, both_methods, build
from tests.support import blueprint_of, learner_of, random_episode


class OnlyOnMeta(TorchDispatchMode):
    """The meta device has no values, so reading one back raises. This also refuses any tensor from the host."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result, self.count = operation(*args, **kwargs or {}), self.count + 1
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), operation
        return result


@both_methods
@pytest.mark.parametrize(
    ("agents", "actor"),
    [
        ([PLAIN], {}),
        ([PLAIN, MIXED], {"history": 2, "sub_policies": 2}),
        ([(Box(0, 255, (8, 8, 3), np.uint8), Discrete(3))], {"memory": "gru", "sequence_length": 2}),
    ],
)
@pytest.mark.parametrize("prioritized", [False, True])
def test_the_captured_update_stays_on_the_device_and_never_waits_for_it(agents, actor, prioritized, method):
    blueprint = blueprint_of(*agents, **actor)
    replay = Replay(blueprint.spec, ReplayConfig(prioritized=prioritized), "meta")
    replay.add([random_episode(blueprint.spec, 9, np.random.default_rng(0))], [True])
    settings = {"gradient_clip": 1, "huber": 1} if method == "td3" else {}
    learner = learner_of(blueprint, device="meta", method=METHODS[method], **settings)
    draws = [torch.from_numpy(draw[0]).to("meta") for draw in learner.draw(replay, 1, np.random.default_rng(0)).arrays]
    schedules = learner.schedules(replay, 0)
    now = type(schedules)(*torch.zeros(len(fields(schedules)), device="meta"))
    assert learner.nets.team.genome.is_meta
    with OnlyOnMeta() as watch:
        learner.step(replay, now, draws, Stages(True, True, True))
    assert watch.count > 100
    assert States(replay, learner.nets.team).draw([[np.array([(0, 9)])]], 5, np.random.default_rng(0)).is_meta


def traced(function):
    """Like a CUDA graph, a trace freezes every Python value and every tensor's address."""
    return torch.no_grad()(make_fx(function)())


@pytest.mark.parametrize(("method", "prioritized"), [("td3", True), ("sac", False)])
def test_a_frozen_update_follows_new_draws_ramps_and_a_growing_replay(method, prioritized):
    ramp = {"actor_lr": {"start": 1e-3, "end": 0, "steps": 2}}
    if method == "sac":
        ramp["entropy"] = {"start": 0, "end": -3, "steps": 2}
    learners = [build("torch", method, learner=ramp)[0] for _ in range(2)]
    learners[1].engine = Graphed(learners[1], traced)
    for learner in learners:
        spec, rng = learner.blueprint.spec, np.random.default_rng(0)
        replay = Replay(spec, ReplayConfig(prioritized=prioritized))
        for steps, length in enumerate([50, 5000, 50]):
            replay.add([random_episode(spec, length, rng)], [True])
            learner.reward_scale = 1 / (steps + 1)
            learner.actor_rests_until = 1
            learner.train(replay, 5, steps)
    assert learners[1].engine.name == "cuda-graph"
    torch.testing.assert_close(*(learner.nets.tensors() for learner in learners))


def raises(function):
    function()
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("capture", [raises, lambda function: lambda: None], ids=["raises", "does nothing"])
def test_a_graph_that_fails_its_check_falls_back_with_a_warning(capture, caplog):
    (eager, first), (graphed, second) = build("torch"), build("torch")
    graphed.engine = Graphed(graphed, capture)
    eager.train(first, 6, 0)
    graphed.train(second, 6, 0)
    torch.testing.assert_close(graphed.nets.team.genome, eager.nets.team.genome)
    assert caplog.text.count("runs eagerly") == 1 and graphed.engine.name == "torch"


def test_auto_takes_a_gpu_only_for_a_deep_camera_or_large_updates(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    images = Box(0, 255, (8, 8, 3), np.uint8), Discrete(3)
    vectors, shallow, deep = blueprint_of(), blueprint_of(images), blueprint_of(images, camera="deep")
    expected = {
        "cpu": [("default", vectors), ("td3", vectors), ("default", shallow), ("ga", deep)],
        "cuda": [("large", vectors), ("default", deep)],
    }
    for device, cases in expected.items():
        for name, own in cases:
            assert choose_device("auto", build_config(name).for_env(own.spec), own).type == device
