"""Train each learner on a device for a moment, and hold its fast engine against eager PyTorch."""

import logging
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from erl.cli.checks.env import Checkup, collecting
from erl.errors import ErlError
from erl.learners import Learner
from erl.learners.built_in import OffPolicy
from erl.learners.engines import Eager, Graphed
from erl.learners.experience import Experience
from erl.learners.methods import METHODS
from erl.runs.trainer import Trainer

_TASKS: dict[str, dict[str, Any]] = {
    "vectors": {"env": "Pendulum-v1"},
    "priorities": {"env": "CartPole-v1", "per": True},
    "images and a GRU": {"env": "erl/Catch-v0", "actor": {"memory": "gru", "sequence_length": 2}},
}
_STEPS = 400
_BRIEF = {
    "exploration.warmup_steps": 200,
    "rollout.round_steps": 100,
    "learner.updates_per_step": 0.02,
    "evolution.pop_size": 0,
    "test.episodes": 1,
}
_COMPARED_UPDATES, _TIMED_UPDATES, _TOLERANCE = 8, 24, 0.05


def check_learners(device: str) -> Iterator[Checkup]:
    """A report on each learner in each task that it takes, as they are made."""
    for method in METHODS:
        refusals = []
        for task, options in _TASKS.items():
            report = Checkup()
            try:
                with collecting(logging.getLogger(Graphed.__module__), report.warnings):
                    report.facts.append((method, f"{task}: {_try(method, options, device, report)}"))
            except _Unsuited as refusal:
                refusals.append(str(refusal))
            except Exception as error:  # whatever a driver throws belongs in the report
                report.facts.append((method, f"{task}: failed with {type(error).__name__}: {error}"))
                report.problems.append(f"{method} failed on {task}.")
            yield report
        if len(refusals) == len(_TASKS):
            yield Checkup(problems=[f"{method} can't start: {refusals[0]}"])


class _Unsuited(Exception):
    """The learner refuses the task, as one for discrete actions does a pendulum."""


def _try(method: str, options: dict[str, Any], device: str, report: Checkup) -> str:
    with tempfile.TemporaryDirectory(prefix="erl-", ignore_cleanup_errors=True) as folder:
        settings = _BRIEF | {"learner.method": method}
        try:
            trainer = Trainer(out=folder, steps=_STEPS, workers=0, device=device, set=settings, **options)
        except ErlError as error:
            raise _Unsuited(error) from None
        trainer.run()
    learner = trainer.learner
    if learner.diverged:
        raise FloatingPointError("its weights diverged")
    if not isinstance(learner, OffPolicy) or learner.engine_name == "torch":
        return f"trains on {learner.engine_name}"
    gap, speed, eager_speed = _compare(learner, trainer.replay)
    if not gap <= _TOLERANCE:
        report.problems.append(f"{method} on {learner.engine_name} disagrees with PyTorch: set learner.engine=torch.")
    return f"{learner.engine_name}, {gap:.2%} from eager PyTorch, {speed:,.0f} updates/s against {eager_speed:,.0f}"


def _compare(learner: OffPolicy[Any, Any], replay: Experience) -> tuple[float, float, float]:
    """How far the two engines' weights end apart, as a share of how far they moved; and each one's updates/s."""
    start, before, fast = learner.state_dict(), _weights(learner), learner.engine
    priorities = replay.memory.state_dict()
    results, speeds = [], []
    for engine in fast, Eager(learner):
        learner.engine = engine
        learner.load_state_dict(start)
        replay.memory.load_state_dict(priorities)
        learner.update(replay, _COMPARED_UPDATES)
        results.append(_weights(learner))
        began = time.perf_counter()
        learner.update(replay, _TIMED_UPDATES)  # which ends by reading its loss, and so waits for the device
        speeds.append(_TIMED_UPDATES / (time.perf_counter() - began))
    learner.engine = fast
    gap = np.linalg.norm(results[0] - results[1]) / np.linalg.norm(results[1] - before)
    return float(gap), speeds[0], speeds[1]


def _weights(learner: Learner) -> np.ndarray:
    return np.concatenate([weights.params.cpu().numpy() for weights in learner.nets.weights.values()])
