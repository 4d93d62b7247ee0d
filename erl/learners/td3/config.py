"""TD3's settings and schedules."""

from dataclasses import dataclass

from erl.learners.config import ActorCriticConfig, ActorCriticSchedules
from erl.nets.blueprint import Activation, Blueprint
from erl.settings import Function, Positive, Ramp, Size


class TD3Config(ActorCriticConfig):
    method: Function = "td3"
    n_step: Positive = 3
    """Steps of reward before the target bootstraps."""
    critic_activation: Activation = "elu"
    """Activation function of the critic's hidden layers."""
    critic_layer_norm: bool = False
    """LayerNorm before each activation."""
    critic_factory: Function | None = None
    """Builds your own critic from the spaces."""
    huber: Size = 0.0
    """The error beyond which the critic's loss is linear. 0 is the squared loss."""
    target_period: Positive = 2
    """Critic updates for each target update."""
    target_noise: Size = 0.2
    """The standard deviation of the smoothing noise on the target action."""
    target_noise_clip: Size = 0.5
    """The bound of that smoothing noise."""
    penalty: Ramp = Ramp(start=0.1, end=0.005, steps=30_000)
    """Weight of the actor's squared outputs before tanh, and of its squared logits."""
    normalise_gradient: bool = True
    """Divide the critic's action gradient by its mean size, so that `penalty` has no units."""
    normalise_rewards: bool = True
    """Divide rewards by their root mean square, as `rollout.scales` measures it."""

    def beyond_numba(self, blueprint: Blueprint) -> str | None:
        return blueprint.beyond_kernels or ("learner.critic_factory" if self.critic_factory else None)


@dataclass(frozen=True)
class TD3Schedules(ActorCriticSchedules):
    penalty: float
