"""The settings that all learners have. Each method's own class adds to them."""

from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from erl.nets.blueprint import Blueprint
from erl.settings import Fraction, FreeForm, Function, Positive, Settings, Size

ADAPTED = ("updates_per_step", "batch_size")
"""The settings that an off-policy learner may leave on `auto`, for the run to choose."""


class LearnerConfig(Settings):
    is_off_policy: ClassVar[bool] = True
    takes_priorities: ClassVar[bool] = False

    enabled: bool = True
    """False leaves evolution alone."""
    method: Function = "sac"
    """`sac`, `td3`, `dqn`, `ppo`, `a2c`, `impala`, or your own as `file.py:Class`."""
    options: FreeForm = Field(default_factory=dict)
    """Keyword arguments for the method's class."""
    threads: Positive = 1
    """For PyTorch and BLAS. More help only large networks and images."""
    gamma: Fraction = 0.99
    """The discount."""
    updates_per_step: Size = 0.5
    """For each of the learner's steps. `auto` is 0.5, and less for many slots or large images."""

    @model_validator(mode="before")
    @classmethod
    def _without_auto(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if not (key in ADAPTED and value == "auto")}

    def on_auto(self) -> dict[str, str]:
        """The settings that are left for the run to choose. Until it has, they hold their usual values."""
        names = [key for key in ADAPTED if key in type(self).model_fields and key not in self.model_fields_set]
        return dict.fromkeys(names if self.is_off_policy else (), "auto")

    def arguments(self) -> dict[str, Any]:
        """What the method's class is called with, beside the actor and the seed."""
        return dict(self.options)

    def memory_needs(self, blueprint: Blueprint) -> dict[str, int]:
        """In bytes, by the setting that decides each part."""
        return {}

    def suits_gpu(self, blueprint: Blueprint) -> bool:
        """Whether an update is expected to be quicker there."""
        return False

    def beyond_numba(self, blueprint: Blueprint) -> str | None:
        """What, if anything, needs PyTorch."""
        return "learner.method"


class EngineConfig(LearnerConfig):
    """For a built-in learner, which has a PyTorch engine and a compiled one."""

    engine: Literal["auto", "numba", "torch"] = "auto"
    """`auto` is Numba wherever it can run the networks on a CPU; for `sac` and `td3`, a CUDA graph on a GPU."""

    def arguments(self) -> dict[str, Any]:
        return dict(self)

    def suits_gpu(self, blueprint: Blueprint) -> bool:
        return blueprint.spec.pixels > 0 and self.engine != "numba"

    def beyond_numba(self, blueprint: Blueprint) -> str | None:
        return blueprint.beyond_kernels
