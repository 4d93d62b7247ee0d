"""Learning on a GPU. Without one the CPU takes its place, so that a mistake in a test shows before it gets there."""

import gymnasium
import pytest
import torch

from erl.learners.engines import Graphed
from erl.replay import Replay
from tests.cli.inline import inline
from tests.evolution.test_contract import OPERATORS, apply, population
from tests.learners.test_engines import CASES, both_methods, build
from tests.support import learner_of, train
from tests.toys.modules import MODULES
from tests.toys.simple import Match
from tests.toys.tensors import TensorClock

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda:0" if HAS_GPU else "cpu"
slow_on_a_cpu = (lambda test: test) if HAS_GPU else pytest.mark.slow


def on_gpu(learner, replay):
    settings = dict(learner.config) | {"engine": "auto", "method": type(learner)}
    moved = learner_of(learner.blueprint, learner.seed, DEVICE, **settings)
    if not HAS_GPU:
        moved.engine = Graphed(moved, capture=lambda function: function)
    memory = Replay(learner.blueprint.spec, replay.config, DEVICE)
    moved.load_state_dict(learner.state_dict())
    moved.rescale(learner.network.normaliser, learner.rewards)
    memory.append(replay.oldest, replay.read(replay.oldest, replay.next_id))
    return moved, memory


@pytest.mark.parametrize("case", CASES)
def test_the_graph_agrees_with_the_cpu(case):
    reference, replay = build("torch", **CASES[case])
    (learner, memory), start = on_gpu(reference, replay), reference.nets.weights["critic"].params.clone()
    reference.train(replay, 6, 0)
    learner.train(memory, 6, 0)
    assert learner.engine.name == "cuda-graph"
    expected = reference.nets.weights["critic"].params
    assert (learner.nets.weights["critic"].params.cpu() - expected).norm() < 0.05 * (expected - start).norm()


@slow_on_a_cpu
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", MODULES)
def test_operators_run_on_the_gpu(operator, kind):
    _, arch, parents, states = population(kind, 4)
    children = apply(operator, arch, parents.to(DEVICE), states.to(DEVICE), seed=0)
    assert children.device == torch.device(DEVICE) and children.isfinite().all()


@slow_on_a_cpu
@both_methods
def test_a_run_learns_and_moves_between_devices(method):
    settings = {"learner.method": method, "learner.gamma": 0, "evolution.step_share": 0.3}
    options = {"out": "run", "resume": True, "per": True, "set": settings}
    for steps, device in (1500, DEVICE), (2000, "cpu"), (3500, DEVICE):
        summary = train(Match, steps=steps, device=device, **options).summary
    assert summary["engine"] == ("cuda-graph" if HAS_GPU else "numba") and summary["test_return"] > -1


@slow_on_a_cpu
@pytest.mark.parametrize("settings", [{}, {"actor.memory": "lstm", "actor.sequence_length": 3}])
def test_images_in_many_slots_act_and_learn_on_the_gpu(settings):
    run = train(lambda: gymnasium.make_vec("erl/Catch-v0", 8), steps=10_000, device="auto", set=settings)
    assert run.summary["device"] == DEVICE and run.summary["test_return"] > 0


@slow_on_a_cpu
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_an_env_of_tensors_is_learned_on_the_gpu(mode):
    run = train(TensorClock, steps=6000, env_kwargs={"mode": mode, "device": DEVICE})
    assert run.summary["device"] == DEVICE and run.summary["test_return"] > -1


@slow_on_a_cpu
def test_warp_moves_as_gymnasiums_cheetah_does_on_the_gpu():
    pytest.importorskip("mujoco_warp")
    from tests.envs.test_many_slots import compare_warp_with_gymnasium

    compare_warp_with_gymnasium(DEVICE)


@slow_on_a_cpu
def test_check_passes_with_every_graph_captured():
    result = inline("check", "--device", DEVICE)
    assert result.returncode == 0 and ("cuda-graph" if HAS_GPU else "numba") in result.stdout
