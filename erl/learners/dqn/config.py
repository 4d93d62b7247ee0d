"""DQN's settings and schedules."""

from dataclasses import dataclass
from typing import ClassVar

from erl.errors import ErlError
from erl.learners.config import BatchedConfig, ReplaySchedules, ValuedConfig
from erl.nets.blueprint import Blueprint
from erl.settings import Count, Fraction, Function, Positive, Ramp, Size, Widths


class DQNConfig(ValuedConfig, BatchedConfig):
    automatic: ClassVar[tuple[str, ...]] = ("updates_per_step", "batch_size", "gamma")

    method: Function = "dqn"
    batch_size: Positive = 64
    """Transitions in each update. `auto` is 64, less for a costly camera, and four sequences with a memory."""
    n_step: Positive = 3
    """Steps of reward before the target bootstraps."""
    lr: Ramp = Ramp.constant(5e-4)
    """The learning rate."""
    epsilon: Ramp = Ramp(start=1.0, end=0.05, steps=20_000)
    """The probability of a random choice. A run with an initial policy starts at the ramp's end."""
    imitation_steps: Count = 5000
    """An initial policy or a teacher is imitated with a weight that halves in so many steps. 0 turns that off."""
    double: bool = True
    """The trained network picks the next action, and the target network values it."""
    dueling: bool = True
    """The actor gives advantages, and a second network the state's value."""
    value_hidden: Widths = (128, 128)
    """Widths of the value network's hidden layers. If it is too small, its errors spoil the advantages."""
    target_period: Positive = 1
    """Updates between two moves of the targets."""
    tau: Fraction = 0.01
    """How far the targets move each time. 1 is a hard update."""
    gradient_clip: Size = 10.0
    """The greatest norm of each network's gradient. 0 is no limit."""

    @property
    def imitation_half_life(self) -> int:
        return self.imitation_steps

    def check(self, blueprint: Blueprint) -> None:
        if any(agent.continuous for agent in blueprint.spec.agents):
            raise ErlError(
                "dqn makes only discrete choices, and this env has continuous actions. "
                "Set learner.method to sac, td3, ppo, a2c or impala."
            )
        super().check(blueprint)

    def memory_needs(self, blueprint: Blueprint) -> dict[str, int]:
        spec = blueprint.spec
        floats = blueprint.window * (spec.vector + 8 * spec.pixels) + 4 * sum(self.value_widths(blueprint)) + 100
        return super().memory_needs(blueprint) | {"learner.batch_size": self.batch_size * floats * 4}


@dataclass(frozen=True)
class DQNSchedules(ReplaySchedules):
    lr: float
    actor_lr: float
    imitation: float
