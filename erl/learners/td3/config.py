from typing import Literal

from erl.learners.actor_critic.config import ActorCriticConfig
from erl.nets.blueprint import Activation, Blueprint
from erl.settings import Function, Positive, Ramp, Size


class TD3Config(ActorCriticConfig):
    method: Function = "td3"
    n_step: Literal["auto"] | Positive = "auto"
    """Steps of reward before the target bootstraps. `auto` is 3, or 1 where outcomes are prompt."""
    critic_activation: Literal["auto"] | Activation = "auto"
    """Of those layers. `auto` is `elu`, or `relu` where outcomes are prompt."""
    critic_layer_norm: bool = False
    """LayerNorm before each activation."""
    critic_factory: Function | None = None
    """Builds your own critic from the spaces."""
    gradient_clip: Size = 0.0
    """The largest gradient norm. 0 is no limit."""
    huber: Size = 0.0
    """The error beyond which the critic's loss is linear. 0 is the squared loss."""
    target_period: Positive = 2
    """Critic updates for each target update."""
    target_noise: Size = 0.2
    """Deviation of the smoothing noise on the target action."""
    target_noise_clip: Size = 0.5
    """Its bound."""
    penalty: Ramp = Ramp(start=0.1, end=0.005, steps=30_000)
    """Weight of the actor's squared outputs before tanh, and of its squared logits."""
    normalise_gradient: bool = True
    """Divide the critic's action gradient by its mean size, so that `penalty` has no units."""
    normalise_rewards: bool = True
    """Divide rewards by their root mean square, as `rollout.scales` measures it."""

    @property
    def critic_outputs(self) -> int:
        return 1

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
