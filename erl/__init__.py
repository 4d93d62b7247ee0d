"""Evolutionary reinforcement learning: a population of actors and a gradient learner that share a memory."""

import importlib
from typing import TYPE_CHECKING, Any

from erl.version import VERSION

if TYPE_CHECKING:
    from erl.errors import EnvError, ErlError
    from erl.policy.policy import Policy, load_policy
    from erl.reports.reporting import Report, report
    from erl.runs.evaluation import evaluate
    from erl.runs.result import Run, load_run
    from erl.runs.trainer import Trainer, train
    from erl.studies.ablation import ablate

__version__ = VERSION
__all__ = [
    "EnvError",
    "ErlError",
    "Policy",
    "Report",
    "Run",
    "Trainer",
    "ablate",
    "evaluate",
    "load_policy",
    "load_run",
    "report",
    "train",
]

_HOMES = {
    "EnvError": "errors",
    "ErlError": "errors",
    "Policy": "policy.policy",
    "Report": "reports.reporting",
    "ablate": "studies.ablation",
    "report": "reports.reporting",
    "Run": "runs.result",
    "load_run": "runs.result",
    "Trainer": "runs.trainer",
    "evaluate": "runs.evaluation",
    "load_policy": "policy.policy",
    "train": "runs.trainer",
}


def __getattr__(name: str) -> Any:
    if name in ("envs", "evolution", "testing"):
        return importlib.import_module(f"erl.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'erl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"erl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
