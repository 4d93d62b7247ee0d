from abc import abstractmethod
from itertools import pairwise
from typing import ClassVar, Literal

from erl.learners.config import EngineConfig
from erl.nets.blueprint import Blueprint
from erl.settings import Fraction, Positive, Ramp, Size, Widths


class ActorCriticConfig(EngineConfig):
    gpu_work: ClassVar[int] = 100_000_000
    """Critic weights times batch size, above which an update is expected to be quicker on a GPU."""
    takes_priorities: ClassVar[bool] = True

    batch_size: Positive = 128
    """Transitions in each update. `auto` is 128, or `images.batch_size` for large images."""
    critics: Positive = 2
    """The target takes their minimum: 1 is DDPG and 2 is TD3."""
    critic_hidden: Widths = (128, 128)
    """Widths of a critic's hidden layers."""
    critic_view: Literal["central", "local"] = "central"
    """In a team, whether an agent's critic sees every agent's observation and action, or only its own."""
    actor_lr: Ramp = Ramp(start=5e-4, end=1e-4, steps=1_000_000)
    """AdamW's rate for the actor, or for each sub-policy."""
    critic_lr: Ramp = Ramp(start=1e-3, end=3e-4, steps=1_000_000)
    """For the critics and the encoder."""
    master_lr: Ramp = Ramp.constant(3e-4)
    """For the master of the sub-policies."""
    weight_decay: Size = 0.01
    """Decoupled, as in AdamW."""
    gradient_clip: Size = 0.0
    """The greatest norm of each network's gradient. 0 is no limit."""
    actor_period: Positive = 2
    """Critic updates for each actor update."""
    tau: Fraction = 0.01
    """How far the targets move at each of their updates. 1 is a hard update."""

    @property
    @abstractmethod
    def critic_outputs(self) -> int: ...

    def critic_views(self, blueprint: Blueprint) -> list[tuple[slice, slice]]:
        """The feature and action columns that each agent's critics see."""
        own = list(zip(blueprint.feature_columns, blueprint.spec.action_columns, strict=True))
        everything = slice(0, own[-1][0].stop), slice(0, own[-1][1].stop)
        return [everything] * len(own) if self.critic_view == "central" else own

    def critic_widths(self, blueprint: Blueprint) -> list[list[int]]:
        """Of every built-in critic: the first agent's twins, then the next one's."""
        return [widths for widths in self._agents_widths(blueprint) for _ in range(self.critics)]

    def _agents_widths(self, blueprint: Blueprint) -> list[list[int]]:
        inputs = [sum(span.stop - span.start for span in view) for view in self.critic_views(blueprint)]
        return [[width, *self.critic_hidden, self.critic_outputs] for width in inputs]

    def critic_weights(self, blueprint: Blueprint) -> int:
        return self.critics * sum(a * b for widths in self._agents_widths(blueprint) for a, b in pairwise(widths))

    def memory_needs(self, blueprint: Blueprint) -> dict[str, int]:
        spec = blueprint.spec
        floats = blueprint.window * (spec.vector + 8 * spec.pixels) + 4 * sum(self.critic_hidden) + 200 * spec.action
        return {
            "learner.critic_hidden": self.critic_weights(blueprint) * 4 * 8,
            "learner.batch_size": self.batch_size * floats * 4,
        }

    def suits_gpu(self, blueprint: Blueprint) -> bool:
        is_heavy = blueprint.spec.pixels > 0 or self.critic_weights(blueprint) * self.batch_size > self.gpu_work
        return is_heavy and self.engine != "numba"
