"""Train each learner on a device for a moment, hold its fast engine against eager PyTorch, and resume it on the CPU."""

import copy
import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from erl.cli.checks.env import Checkup, collecting
from erl.cli.checks.slots import Points
from erl.learners.built_in import BuiltIn
from erl.learners.engines import Eager, Engine, Graphed
from erl.replay import Replay
from erl.runs.resources import threads
from erl.runs.trainer import Trainer

_BRIEF = {"exploration.warmup_steps": 200, "rollout.round_steps": 100, "evolution.pop_size": 0, "test.episodes": 1}
_FEW_UPDATES = _BRIEF | {"learner.updates_per_step": 0.04}
_SHORT_BATCHES = _BRIEF | {"learner.batch_steps": 128, "rollout.max_episode_steps": 50}
_POPULATION = {"learner.updates_per_step": 1e-4, "evolution.step_share": 0.3, "test.every": 0}
_CAMERA = {"env": "erl/Catch-v0", "actor": {"memory": "gru", "sequence_length": 4}}
CASES: dict[str, dict[str, Any]] = {
    "default": {"env": "Pendulum-v1", "set": _FEW_UPDATES},
    "dqn": {"env": "CartPole-v1", "per": True, "set": _FEW_UPDATES},
    "ppo": {"env": "Pendulum-v1", "config": "ppo", "set": _SHORT_BATCHES | {"learner.epochs": 2}},
    "camera, GRU": _CAMERA | {"set": _FEW_UPDATES},
    "4,096 slots": {"env": Points, "steps": 400_000, "set": _POPULATION},
    "sac, camera": _CAMERA | {"per": True, "set": _FEW_UPDATES | {"learner.method": "sac"}},
    "td3": {"env": "Pendulum-v1", "config": "td3", "set": _FEW_UPDATES},
    "klent": {"env": "CartPole-v1", "set": _FEW_UPDATES | {"learner.method": "klent"}},
    "a2c": {"env": "CartPole-v1", "config": "a2c", "set": _SHORT_BATCHES},
    "impala": {"env": "CartPole-v1", "config": "impala", "set": _SHORT_BATCHES},
}
"""The most valuable come first."""
_STEPS, _TIMED_SECONDS, _TOLERANCE = 600, 0.3, 0.05


def check_learners(device: str) -> Iterator[Checkup]:
    """A report on each case, as it is made."""
    for name, options in CASES.items():
        report = Checkup()
        try:
            with collecting(logging.getLogger(Graphed.__module__), report.warnings):
                report.facts.append((name, _try(name, options, device, report)))
        except Exception as error:  # whatever a driver throws belongs in the report
            report.facts.append((name, f"failed with {type(error).__name__}: {error}"))
            report.problems.append(f"{name} failed.")
        if report.warnings:
            report.problems.append(f"{name} could not be captured.")
        yield report


class _Recording:
    """An engine that keeps the arguments of its latest burst, and the observation scales that it had."""

    def __init__(self, learner: BuiltIn[Any, Any]) -> None:
        self.engine, self.name, self._network = learner.engine, learner.engine.name, learner.network

    def burst(self, replay: Replay, now: Any, plan: Any) -> Sequence[float]:
        self.latest = replay, now, copy.deepcopy(plan)  # a kernel may overwrite its plan
        self.normaliser = self._network.normaliser
        return self.engine.burst(replay, now, plan)


def _try(name: str, options: dict[str, Any], device: str, report: Checkup) -> str:
    options = {"steps": _STEPS, "workers": 0} | options
    if options["env"] is Points:
        options["env_kwargs"] = {"device": device}
    with tempfile.TemporaryDirectory(prefix="erl-", ignore_cleanup_errors=True) as folder:
        with Trainer(out=folder, device=device, **options) as trainer:
            while not trainer.metrics.get("updates"):
                trainer.round()
            learner = trainer.learner
            learner.engine = recording = _Recording(learner)
            summary = trainer.run().summary
        if learner.diverged:
            raise FloatingPointError("its weights diverged")
        Trainer(out=folder, resume=True, device="cpu", **options | {"steps": options["steps"] * 5 // 4}).run()
    trained = f"{summary['steps'] / summary['seconds']:,.0f} steps/s, {summary['generation']} generations, and resumes"
    if recording.engine.name == Eager.name:
        return f"{Eager.name}; {trained}"
    for network in learner.network, learner.averaged:
        network.normalise_with(recording.normaliser)
    with threads(learner.config.threads):
        gap, speed, eager_speed = _compare(learner, recording.engine, *recording.latest)
    if not gap <= _TOLERANCE:
        report.problems.append(f"{name} on {recording.name} disagrees with PyTorch: set learner.engine=torch.")
    speeds = f"{speed:,.0f} updates/s against {eager_speed:,.0f}"
    return f"{recording.name}, {gap:.2%} from eager PyTorch, {speeds}; {trained}"


def _compare(
    learner: BuiltIn[Any, Any], fast: Engine[Any, Any], replay: Replay, now: Any, plan: Any
) -> tuple[float, float, float]:
    """How far the two engines' weights end apart, as a share of how far they moved; and each one's updates/s."""
    start, priorities, before = learner.state_dict(), replay.state_dict(), _weights(learner)
    updates, results, speeds = len(list(learner.updates(plan))), [], []
    for engine in fast, Eager(learner):
        learner.load_state_dict(start)
        replay.load_state_dict(priorities)
        engine.burst(replay, now, copy.deepcopy(plan))
        results.append(_weights(learner))
        bursts, began = 0, time.perf_counter()
        while not bursts or time.perf_counter() - began < _TIMED_SECONDS:
            engine.burst(replay, now, copy.deepcopy(plan))  # which ends by reading its loss, so it waits for the device
            bursts += 1
        speeds.append(bursts * updates / (time.perf_counter() - began))
    gap = np.linalg.norm(results[0] - results[1]) / np.linalg.norm(results[1] - before)
    return float(gap), speeds[0], speeds[1]


def _weights(learner: BuiltIn[Any, Any]) -> np.ndarray:
    return np.concatenate([weights.params.cpu().numpy() for weights in learner.nets.weights.values()])
