"""What an update and a step of many slots would cost on a GPU, counted on a CPU."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import erl
from erl.collect.torch_acting import TorchActors
from erl.envs.arrays import Tensors
from erl.envs.interface import Row, Tick
from erl.learners.engines import Graphed
from erl.nets.team import TeamNetwork
from erl.training.learning import burst_size
from tests.devices.dispatch import Dispatched
from tests.learners.test_engines import build
from tests.support import blueprint_of, small
from tests.toys.games import Nim
from tests.toys.teams import Lists

SEEN = Box(-1, 1, (3,))


def watching(learner):
    """Its updates are made as for a graph, with the schedules in tensors. Returns what each one dispatches."""
    updates = []

    def capture(function):
        updates.append(Dispatched())
        with updates[-1]:
            function()
        return function

    learner.engine = Graphed(learner, capture)
    return updates


def sac_operations(**case):
    """Of an update with the actor's step."""
    learner, replay = build("torch", "sac", **case)
    updates = watching(learner)
    learner.train(replay, 2, steps=0)
    return max(update.operations for update in updates)


@pytest.mark.parametrize(
    "case",
    [{}, {"learner": {"critics": 10}}, {"agents": [(SEEN, Discrete(18))]}, {"agents": [(SEEN, MultiDiscrete([9]))]}],
)
def test_an_update_of_sac_is_at_most_350_operations(case):
    assert sac_operations(**case) <= 350


def test_priorities_add_at_most_30_operations():
    assert sac_operations(replay={"prioritized": True}) - sac_operations() <= 30


CAMERA = {"env": "erl/Catch-v0", "actor": {"memory": "gru", "sequence_length": 2, "history": 2}}
UPDATES = [
    *((method, CAMERA | {"per": method != "ppo"}) for method in ("sac", "td3", "dqn", "ppo")),
    *((method, {"env": Lists}) for method in ("sac", "td3", "ppo")),
    ("sac", {"env": "erl/Mixed-v0", "actor": {"sub_policies": 2}}),
    ("dqn", {"env": "erl/Masked-v0"}),
    ("klent", {"env": Nim, "actor": {"memory": "lstm", "sequence_length": 2}}),
]


@pytest.mark.parametrize(("method", "task"), UPDATES)
def test_no_update_copies_from_the_host_waits_or_indexes_by_a_mask(method, task):
    few = {"learner.batch_steps": 64, "learner.epochs": 1} if method == "ppo" else {"learner.updates_per_step": 0.02}
    settings = few | {"learner.method": method, "evolution.pop_size": 0, "exploration.warmup_steps": 100}
    with erl.Trainer(**small(**task, set=settings)) as trainer:
        while trainer._run.training.is_warming_up:
            trainer.round()
        updates = watching(trainer.learner)
        while not updates:
            trainer.round()
    assert [update.uncapturable for update in updates] == [[]] * len(updates)


@pytest.mark.parametrize(
    "mistake", [lambda x: x[:, [0]], lambda x: x[x > 0], lambda x: x.new_tensor([1.0]), lambda x: float(x.sum())]
)
def test_the_imitation_refuses_what_a_capture_would(mistake, imitated):
    x = torch.ones(2, 2, device="cuda")

    def function():
        mistake(x)

    with pytest.raises(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
        function()


def test_an_evaluating_slot_does_not_make_the_others_copy_their_weights():
    slots, blueprint = 4096, blueprint_of((Box(-1, 1, (48,)), Box(-1, 1, (12,))), hidden=(256, 128, 64))
    networks = [TeamNetwork(blueprint, seed) for seed in range(3)]
    actors, vector = TorchActors(TeamNetwork(blueprint, 9), slots, Tensors("cpu")), torch.randn(slots, 48)
    team = torch.full((slots,), 2).index_put((torch.tensor([5, 900, 4095]),), torch.tensor([1, 0, 1]))
    nothing, every = torch.zeros(slots, 0), torch.ones(slots, dtype=torch.bool)
    tick = Tick(*[None] * 5, every, Row(vector, nothing, nothing.bool()), every[:, None], every, every)
    with Dispatched() as loading:
        actors.load([network.players() for network in networks], 2)
        actors.assign(team)
    with Dispatched() as step:
        actions = actors.act(tick, torch.zeros(slots, 12))
    assert loading.gathered + step.gathered < 10e6 and not step.uncapturable
    expected = torch.stack([network.actor(0)(vector).tanh() for network in networks])[team, torch.arange(slots)]
    torch.testing.assert_close(actions, expected)


def test_a_population_goes_to_the_gpu_at_once():
    blueprint, counts = blueprint_of(), []
    for size in 3, 30:
        actors = TorchActors(TeamNetwork(blueprint, 0), 64, Tensors("cpu"))
        teams, team = [TeamNetwork(blueprint, 0).players()] * size, torch.arange(64).clamp(max=size - 1)
        with Dispatched() as loading:
            actors.load(teams, 1)
            actors.assign(team)
        counts.append(loading.operations)
    assert counts[0] == counts[1]


def test_a_gpu_is_not_waited_for_every_few_updates_on_images():
    camera = blueprint_of((Box(0, 255, (84, 84, 3), np.uint8), gymnasium.spaces.Discrete(4)), history=4, camera="deep")
    config = erl.config.layers.build_config("dqn").learner
    assert burst_size(config, camera, torch.device("cpu")) < 5
    assert burst_size(config, camera, torch.device("cuda")) == 50
