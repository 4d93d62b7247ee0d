"""The settings and schedules that several learners have. Each method's own class adds to them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator
from torch import nn

from erl.errors import ErlError
from erl.nets import flat
from erl.nets.actors import mlp
from erl.nets.blueprint import Blueprint
from erl.replay.lengths import Lengths
from erl.settings import Fraction, FreeForm, Function, Positive, Ramp, Settings, Size, Widths

AUTOMATIC = ("updates_per_step", "batch_size", "gamma", "critics")
"""The settings that some learner may leave on `auto`, for the run to choose."""


@dataclass(frozen=True)
class Schedules:
    """The numbers of a learner that change during a run. Under a CUDA graph they are tensors."""


@dataclass(frozen=True)
class ReplaySchedules(Schedules):
    """Those that make a batch from the replay memory."""

    gamma: float
    reward_scale: float
    reward_centre: float
    beta: float


@dataclass(frozen=True)
class ActorCriticSchedules(ReplaySchedules):
    actor_lr: float
    critic_lr: float
    master_lr: float
    encoder_lr: float


class LearnerConfig(Settings):
    is_off_policy: ClassVar[bool] = True
    takes_priorities: ClassVar[bool] = True
    games_against_itself: ClassVar[float] = 0.5
    """What `self_play.latest: auto` is."""
    automatic: ClassVar[tuple[str, ...]] = ("updates_per_step",)
    """Those that are on `auto` unless they are given."""

    enabled: bool = True
    """False leaves evolution alone."""
    method: Function = "auto"
    """`sac`, `td3`, `dqn`, `ppo`, `a2c`, `impala`, `klent`, or your own as `file.py:Class`. `auto` is `sac` where an
    action is continuous, `klent` for other turn-based games, and else `dqn`."""
    options: FreeForm = Field(default_factory=dict)
    """Keyword arguments for the method's class."""
    threads: Positive = 1
    """Threads for PyTorch and BLAS. More help only large networks and images."""
    gamma: Fraction = 0.99
    """The discount. For `sac` and `dqn`, `auto` is 1 - 5 / T for episodes of T steps, from 0.95 to 0.99."""
    updates_per_step: Size = 0.5
    """Updates for each step. `auto` is 0.5, or 1 with one critic; less for many slots or a costly encoder."""

    @model_validator(mode="before")
    @classmethod
    def _without_auto(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        may_be_auto = {*AUTOMATIC, *cls.automatic}
        return {key: value for key, value in given.items() if not (key in may_be_auto and value == "auto")}

    def on_auto(self) -> dict[str, str]:
        """The settings that are left for the run to choose. Until it has, they hold their usual values."""
        return {key: "auto" for key in self.automatic if key not in self.model_fields_set}

    @property
    def actor_updates_per_step(self) -> float:
        return self.updates_per_step

    @property
    def learns_from_any_player(self) -> bool:
        """A return of one step holds no later action, so it doesn't matter who would have taken that."""
        return getattr(self, "n_step", None) == 1

    @property
    def imitation_half_life(self) -> int:
        """Of the weight with which a trained start is imitated. 0 is not at all."""
        return 0

    def arguments(self) -> dict[str, Any]:
        """What the method's class is called with, beside the actor and the seed."""
        return dict(self.options)

    def for_episodes(self, lengths: Lengths, gamma: float) -> dict[str, Any]:
        """What its settings on `auto` become after the warm-up's episodes. `gamma` is the discount that suits them."""
        return {}

    def check(self, blueprint: Blueprint) -> None:
        """Refuse an env or an actor that this learner can't train."""

    def row_work(self, blueprint: Blueprint) -> int:
        """About how many multiplications a forward pass takes for each row of a batch, without the encoder."""
        return blueprint.actor_work

    def sequence_steps(self, blueprint: Blueprint) -> int:
        """How many consecutive steps of an episode a batch trains on together."""
        return 1

    def encoder_work(self, blueprint: Blueprint) -> int:
        """Like `row_work`. The steps of a sequence share their window."""
        return blueprint.encoder_work * blueprint.window // self.sequence_steps(blueprint)

    def update_work(self, blueprint: Blueprint) -> int:
        """The same, for a whole batch and all networks."""
        return getattr(self, "batch_size", 128) * (self.row_work(blueprint) + self.encoder_work(blueprint))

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
    """`auto` is Numba wherever it can run the networks on a CPU; on a GPU, a CUDA graph, but for `a2c` and `impala`."""

    def arguments(self) -> dict[str, Any]:
        return dict(self)

    def suits_gpu(self, blueprint: Blueprint) -> bool:
        return bool(blueprint.spec.pixels and self.beyond_numba(blueprint))

    def beyond_numba(self, blueprint: Blueprint) -> str | None:
        return blueprint.beyond_kernels


class BatchedConfig(EngineConfig):
    """For a learner that trains a memory on sequences."""

    batch_size: Positive = 128
    trained_steps: Positive = 32
    """With a memory, up to so many steps of each sequence are trained on. Any before them only warm its state up."""

    @property
    def shards(self) -> int:
        return 1

    def sequence_steps(self, blueprint: Blueprint) -> int:
        """A shard of a batch is whole sequences."""
        most = min(self.trained_steps, blueprint.config.sequence_length) if blueprint.config.memory else 1
        rows = self.batch_size // self.shards
        return next(steps for steps in range(min(most, rows), 0, -1) if rows % steps == 0)


class ActorCriticConfig(BatchedConfig):
    automatic: ClassVar[tuple[str, ...]] = ("updates_per_step", "batch_size")
    gpu_work: ClassVar[int] = 100_000_000
    """Critic weights times batch size, above which an update is expected to be quicker on a GPU."""

    batch_size: Positive = 128
    """Transitions in each update. `auto` is 128, or less for a costly camera."""
    critics: Positive = 2
    """The target takes their minimum: 1 is DDPG and 2 is TD3."""
    critic_hidden: Widths = (128, 128)
    """Widths of a critic's hidden layers."""
    critic_view: Literal["central", "local"] = "central"
    """In a team, whether an agent's critic sees every agent's observation and action, or only its own."""
    actor_lr: Ramp = Ramp(start=5e-4, end=1e-4, steps=1_000_000)
    """The learning rate of the actor, or of each sub-policy."""
    critic_lr: Ramp = Ramp(start=1e-3, end=3e-4, steps=1_000_000)
    """The learning rate of the critics and the encoder."""
    master_lr: Ramp = Ramp.constant(3e-4)
    """The learning rate of the sub-policies' master."""
    weight_decay: Size = 0.01
    """Decoupled weight decay, as in AdamW."""
    gradient_clip: Size = 0.0
    """The greatest norm of each network's gradient. 0 is no limit."""
    actor_period: Positive = 2
    """Critic updates for each actor update."""
    tau: Fraction = 0.01
    """How far the targets move at each of their updates. 1 is a hard update."""

    @property
    def actor_updates_per_step(self) -> float:
        return self.updates_per_step / self.actor_period

    @property
    def critic_outputs(self) -> int:
        return 1

    def critic_views(self, blueprint: Blueprint) -> list[tuple[slice, slice]]:
        """The feature and action columns that each agent's critics see."""
        columns = list(zip(blueprint.feature_columns, blueprint.spec.action_columns, strict=True))
        everything = slice(0, blueprint.state_width), slice(0, columns[-1][1].stop)
        return [everything] * len(columns) if self.critic_view == "central" else columns

    def critic_widths(self, blueprint: Blueprint) -> list[list[int]]:
        """Of every built-in critic: the first agent's twins, then the next one's."""
        return [widths for widths in self._agents_widths(blueprint) for _ in range(self.critics)]

    def _agents_widths(self, blueprint: Blueprint) -> list[list[int]]:
        inputs = [sum(span.stop - span.start for span in view) for view in self.critic_views(blueprint)]
        return [[width, *self.critic_hidden, self.critic_outputs] for width in inputs]

    def critic_weights(self, blueprint: Blueprint) -> int:
        return self.critics * sum(a * b for widths in self._agents_widths(blueprint) for a, b in pairwise(widths))

    def row_work(self, blueprint: Blueprint) -> int:
        return super().row_work(blueprint) + self.critic_weights(blueprint)

    def memory_needs(self, blueprint: Blueprint) -> dict[str, int]:
        spec = blueprint.spec
        floats = blueprint.window * (spec.vector + 8 * spec.pixels) + 4 * sum(self.critic_hidden) + 200 * spec.action
        return {
            "learner.critic_hidden": self.critic_weights(blueprint) * 4 * 8,
            "learner.batch_size": self.batch_size * floats * 4,
        }

    def suits_gpu(self, blueprint: Blueprint) -> bool:
        is_heavy = self.critic_weights(blueprint) * self.batch_size > self.gpu_work
        return (is_heavy or super().suits_gpu(blueprint)) and self.engine != "numba"


class ValuedConfig(EngineConfig):
    """For a learner with a value of the state beside the actor: DQN and the policy gradients."""

    value_hidden: Widths = (64, 64)
    """Widths of the hidden layers of the network that values a state. It has the actor's activation."""
    gradient_clip: Size = 0.5
    """The greatest norm of each network's gradient. 0 is no limit."""
    centre_rewards: bool = True
    """While no episode has ended early, a constant in the rewards says nothing: take the warm-up's mean off them."""

    def value_widths(self, blueprint: Blueprint) -> list[int]:
        """It sees the whole team, and gives a value for each agent."""
        return [blueprint.state_width, *self.value_hidden, len(blueprint.spec.agents)]

    def row_work(self, blueprint: Blueprint) -> int:
        return super().row_work(blueprint) + sum(a * b for a, b in pairwise(self.value_widths(blueprint)))

    def check(self, blueprint: Blueprint) -> None:
        if blueprint.config.sub_policies > 1:
            raise ErlError(f"{self.method!s} can't train actor.sub_policies. Set learner.method to sac or td3.")

    def value_network(self, blueprint: Blueprint, seed: int) -> nn.Sequential:
        with flat.seeded(seed + 1):
            return mlp(self.value_widths(blueprint), blueprint.config.activation, layer_norm=False)

    def memory_needs(self, blueprint: Blueprint) -> dict[str, int]:
        widths = np.array(self.value_widths(blueprint), float)
        return super().memory_needs(blueprint) | {"learner.value_hidden": int(widths[:-1] @ widths[1:]) * 4 * 8}
