from itertools import pairwise
from typing import Any, Literal

from erl.learners.config import LearnerConfig
from erl.nets.blueprint import Activation, Blueprint
from erl.settings import Fraction, Function, Positive, Ramp, Size, Widths

_GPU_WORK = 100_000_000
"""Critic weights times batch size, above which an update is expected to be quicker on a GPU."""


class TD3Config(LearnerConfig):
    engine: Literal["auto", "numba", "torch"] = "auto"
    """`auto` is Numba wherever it can run the networks on a CPU, and a CUDA graph on a GPU. `torch` is eager."""
    n_step: Literal["auto"] | Positive = "auto"
    """Steps of reward before the target bootstraps. `auto` is 3, or 1 where outcomes are prompt."""
    batch_size: Positive = 128
    """Transitions in each update."""
    critics: Positive = 2
    """The target takes their minimum: 1 is DDPG and 2 is TD3."""
    critic_hidden: Widths = (128, 128)
    """Widths of a critic's hidden layers."""
    critic_activation: Literal["auto"] | Activation = "auto"
    """Of those layers. `auto` is `elu`, or `relu` where outcomes are prompt."""
    critic_layer_norm: bool = False
    """LayerNorm before each activation."""
    critic_view: Literal["central", "local"] = "central"
    """In a team, whether an agent's critic sees every agent's observation and action, or only its own."""
    critic_factory: Function | None = None
    """Builds your own critic from the spaces."""
    actor_lr: Ramp = Ramp(start=5e-4, end=1e-4, steps=1_000_000)
    """AdamW's rate for the actor, or for each sub-policy."""
    critic_lr: Ramp = Ramp(start=1e-3, end=3e-4, steps=1_000_000)
    """For the critics and the encoder."""
    master_lr: Ramp = Ramp.constant(3e-4)
    """For the master of the sub-policies."""
    weight_decay: Size = 0.01
    """Decoupled, as in AdamW."""
    gradient_clip: Size = 0.0
    """The largest gradient norm. 0 is no limit."""
    huber: Size = 0.0
    """The error beyond which the critic's loss is linear. 0 is the squared loss."""
    actor_period: Positive = 2
    """Critic updates for each actor update."""
    target_period: Positive = 2
    """Critic updates for each target update."""
    tau: Fraction = 0.01
    """How far the targets move. 1, with a long `target_period`, is a hard update."""
    target_noise: Size = 0.2
    """Deviation of the smoothing noise on the target action."""
    target_noise_clip: Size = 0.5
    """Its bound."""
    penalty: Ramp = Ramp(start=0.1, end=0.005, steps=30_000)
    """Weight of the actor's squared outputs before tanh, and of its squared logits."""
    normalise_gradient: bool = True
    """Divide the critic's action gradient by its mean size, so that `penalty` has no units."""
    normalise_rewards: bool = True
    """Divide rewards by their root mean square in the warm-up."""

    def arguments(self) -> dict[str, Any]:
        return dict(self)

    def critic_views(self, blueprint: Blueprint) -> list[tuple[slice, slice]]:
        """The feature and action columns that each agent's critics see."""
        own = list(zip(blueprint.feature_columns, blueprint.spec.action_columns, strict=True))
        everything = slice(0, own[-1][0].stop), slice(0, own[-1][1].stop)
        return [everything] * len(own) if self.critic_view == "central" else own

    def critic_widths(self, blueprint: Blueprint) -> list[list[int]]:
        """Of one built-in critic of each agent."""
        inputs = [sum(span.stop - span.start for span in view) for view in self.critic_views(blueprint)]
        return [[width, *self.critic_hidden, 1] for width in inputs]

    def critic_weights(self, blueprint: Blueprint) -> int:
        one_each = sum(a * b for widths in self.critic_widths(blueprint) for a, b in pairwise(widths))
        return one_each * self.critics

    def memory_needs(self, blueprint: Blueprint) -> dict[str, int]:
        spec = blueprint.spec
        floats = blueprint.window * (spec.vector + 8 * spec.pixels) + 4 * sum(self.critic_hidden) + 200 * spec.action
        return {
            "learner.critic_hidden": self.critic_weights(blueprint) * 4 * 8,
            "learner.batch_size": self.batch_size * floats * 4,
        }

    def suits_gpu(self, blueprint: Blueprint) -> bool:
        is_heavy = blueprint.spec.pixels > 0 or self.critic_weights(blueprint) * self.batch_size > _GPU_WORK
        return is_heavy and self.engine != "numba"

    def beyond_numba(self, blueprint: Blueprint) -> str | None:
        return blueprint.beyond_kernels or ("learner.critic_factory" if self.critic_factory else None)

    @property
    def lookahead(self) -> int:
        return 3 if self.n_step == "auto" else self.n_step

    @property
    def activation(self) -> Activation:
        return "elu" if self.critic_activation == "auto" else self.critic_activation

    def for_prompt_outcomes(self) -> "TD3Config":
        """With plain TD3's choices for what was left on `auto`."""
        plain = {"n_step": 1, "critic_activation": "relu"}
        return self.model_copy(update={key: value for key, value in plain.items() if getattr(self, key) == "auto"})
