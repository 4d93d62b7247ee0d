"""The settings and schedules of PPO, A2C and IMPALA."""

from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field

from erl.learners.config import BatchedConfig, Schedules, ValuedConfig
from erl.nets.blueprint import Blueprint
from erl.settings import Count, Fraction, Function, Positive, Ramp, Size


class PolicyGradientConfig(ValuedConfig):
    is_off_policy: ClassVar[bool] = False
    takes_priorities: ClassVar[bool] = False
    automatic: ClassVar[tuple[str, ...]] = ()

    batch_steps: Positive = 2048
    """Fresh steps in each batch."""
    lr: Ramp = Ramp.constant(3e-4)
    """The learning rate."""
    trace_decay: Fraction = 0.95
    """GAE's lambda: how far advantages follow the actual rewards, and not the values."""
    entropy_bonus: Size = 0.0
    """The entropy's weight in the loss."""
    value_weight: Size = 0.5
    """The weight of the value's squared error in the loss."""
    standardise: bool = True
    """Give each minibatch's advantages a mean of 0 and a standard deviation of 1."""
    deviation: Size = Field(default=0.5, gt=0)
    """The initial standard deviation of actions in [-1, 1]. It is learned, and the same in every state."""

    def beyond_numba(self, blueprint: Blueprint) -> str | None:
        return blueprint.beyond_kernels or ("a team" if len(blueprint.spec.agents) > 1 else None)


class PPOConfig(PolicyGradientConfig, BatchedConfig):
    method: Function = "ppo"
    batch_size: Positive = 64
    """Steps in each minibatch."""
    epochs: Positive = Field(default=10, le=10_000)
    """Passes over each batch."""
    clip: Size = 0.2
    """How far from 1 the ratio of an action's new probability to its old one is still rewarded."""
    stretches: bool = True
    """Pause an episode where a batch ends, in a second copy of the env. Otherwise a batch is whole episodes."""


class A2CConfig(PolicyGradientConfig):
    method: Function = "a2c"
    batch_steps: Positive = 128
    """Fresh steps in each batch."""
    lr: Ramp = Ramp.constant(2e-3)
    """The learning rate."""
    stretches: bool = True
    """Pause an episode where a batch ends, in a second copy of the env. Otherwise a batch is whole episodes."""


class IMPALAConfig(PolicyGradientConfig):
    method: Function = "impala"
    batch_steps: Positive = 128
    """Fresh steps in each batch."""
    lr: Ramp = Ramp.constant(2e-3)
    """The learning rate."""
    standardise: bool = False
    """As for A2C. Here it biases the gradient, since V-trace has weighted the advantages already."""
    entropy_bonus: Size = 0.001
    """The entropy's weight in the loss."""
    lag: Count = Field(default=0, le=100)
    """Rounds by which the players' weights are held back. They lag by one more, since playing overlaps learning."""
    most_rho: Size = 1.0
    """V-trace's bound on the ratio that weights an error."""
    most_c: Size = 1.0
    """V-trace's bound on the ratio that carries an error back."""


@dataclass(frozen=True)
class PolicyGradientSchedules(Schedules):
    lr: float
    clip: float
