"""The GPU path. `make test-gpu` runs it on a real one, and anywhere else CUDA is imitated."""

import gc
import importlib.util
import math

import gymnasium
import pytest
import torch

import erl
from erl.collect.tape import TurnTape
from erl.config.layers import presets
from erl.learners.engines import cuda_graph
from erl.policy.onnx_model import export_onnx
from tests.support import small, train
from tests.toys.tensors import TensorClock

pytestmark = pytest.mark.usefixtures("cuda")
FEW_UPDATES = {"learner.updates_per_step": 0.02}
SHORT_BATCHES = {"learner.batch_steps": 128, "learner.batch_size": 64, "learner.epochs": 1}
GRAPHED = ("default", "sac", "td3", "dqn", "ppo", "ppo-slots")


@pytest.mark.parametrize("preset", [name for name in presets() if "/" not in name])
def test_every_preset_trains_resumes_and_exports(preset):
    env = "CartPole-v1" if preset == "dqn" else "Pendulum-v1"
    settings = {"rollout.max_episode_steps": 20} | (SHORT_BATCHES if preset.startswith("ppo") else FEW_UPDATES)
    for steps in 600, 900:
        run = train(env, config=preset, device="cuda", out="run", resume=True, steps=steps, set=settings)
    assert (run.summary["steps"], run.summary["device"]) == (900, "cuda:0")
    assert math.isfinite(run.summary["test_return"])
    assert preset not in GRAPHED or run.summary["engine"] == "cuda-graph"
    assert run.policy.module(torch.zeros(5, *run.policy.observation_space.shape)).shape[0] == 5
    assert not importlib.util.find_spec("onnx") or export_onnx(run.policy, run.path / "policy.onnx")


@pytest.mark.parametrize("method", ["sac", "td3", "dqn", "ppo"])
def test_a_graph_trains_as_eager_pytorch_does(method):
    settings = {"learner.method": method, "evolution.pop_size": 0} | (SHORT_BATCHES if method == "ppo" else FEW_UPDATES)
    moved = []
    for engine in "auto", "torch":
        options = small("CartPole-v1", steps=700, device="cuda", per=method != "ppo", set=settings, out=engine)
        with erl.Trainer(**options, learner={"engine": engine}) as trainer:
            start = trainer.learner.network.genome.clone()
            trainer.run()
        assert trainer.learner.engine_name == {"auto": "cuda-graph", "torch": "torch"}[engine]
        moved.append(trainer.learner.network.genome - start)
    assert (moved[0] - moved[1]).norm() < 0.05 * moved[1].norm()


def test_a_run_moves_between_devices():
    for steps, device in (500, "cuda"), (700, "cpu"), (900, "cuda"):
        run = train("Pendulum-v1", steps=steps, device=device, out="run", resume=True, set=FEW_UPDATES)
        assert run.summary["device"].startswith(device)


def test_images_and_memory_in_many_slots_take_the_gpu():
    settings = FEW_UPDATES | {"actor.memory": "lstm", "actor.sequence_length": 3}
    run = train(lambda: gymnasium.make_vec("erl/Catch-v0", 8), steps=700, set=settings)
    assert (run.summary["device"], run.summary["engine"]) == ("cuda:0", "cuda-graph")


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_an_env_of_tensors_plays_without_waiting_for_the_gpu_and_keeps_its_rows_there(mode):
    options = small(TensorClock, env_kwargs={"mode": mode, "device": "cuda"}, steps=10**5, set=FEW_UPDATES)
    with erl.Trainer(**options) as trainer:
        for _ in range(4):
            trainer.round()
        fleet = trainer._run.rollouts.pool.service.path
        tape = TurnTape(fleet._codec, fleet._arrays)
        torch.cuda.set_sync_debug_mode("error")
        try:
            fleet._play_on_device(tape, steps=32, deadline=math.inf)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert tape.after[-1].row.vector.is_cuda and trainer._run.training.replay.device.type == "cuda"


def test_an_update_that_waits_begins_no_capture_and_names_its_cause(caplog, monkeypatch):
    class Waits(torch.nn.Linear):
        def forward(self, features):
            return super().forward(features) if features.sum().item() != 1e9 else 0

    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: pytest.fail("a spoilt capture breaks the generator"))
    before = torch.cuda.current_stream()
    actor = {"factory": lambda observations, actions: Waits(3, 1)}
    run = train("Pendulum-v1", steps=600, device="cuda", actor=actor, set=FEW_UPDATES | {"evolution.pop_size": 0})
    assert run.summary["engine"] == "torch" and torch.cuda.current_stream() == before
    assert "can't run as a CUDA graph" in caplog.text and not torch.cuda.get_sync_debug_mode()


def test_no_garbage_is_collected_during_a_capture():
    x, collects = torch.zeros(1, device="cuda"), []

    def function():
        x.add_(1)
        collects.append(gc.isenabled())

    cuda_graph(function)
    assert not collects[-1] and gc.isenabled()
