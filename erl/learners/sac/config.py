from typing import ClassVar, Literal

from pydantic import Field

from erl.learners.actor_critic.config import ActorCriticConfig
from erl.settings import Fraction, Function, Positive, Ramp, SignedRamp, Size, Widths


class SACConfig(ActorCriticConfig):
    gpu_work: ClassVar[int] = 15_000_000  # its critics and their targets each see a batch of twice the size

    method: Function = "sac"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the Numba engine's large products, where the CPU has bfloat16. `auto` takes that where it is faster."""
    n_step: Widths = Field(default=(1, 3), min_length=1)
    """Steps of reward before the target bootstraps. Several values share each batch equally."""
    critics: Positive = 2
    """How many critics each agent has."""
    critic_hidden: Widths = Field(default=(128, 128), min_length=1)
    """Widths of a critic's hidden layers."""
    atoms: Positive = Field(default=48, ge=2)
    """How many returns a critic's distribution is over."""
    pessimism: Fraction = 1.0
    """The weight of the lowest critic in the target. The critics share the rest equally."""
    actor_pessimism: Fraction = 0.0
    """The same, in the value that the actor climbs."""
    actor_lr: Ramp = Ramp(start=1e-3, end=3e-4, steps=1_000_000)
    """AdamW's rate for the actor, or for each sub-policy."""
    actor_period: Positive = 2
    """Critic updates for each actor update."""
    tau: Fraction = 0.02
    """How far the target critics move at each update."""
    averaging: Positive = 1000
    """The most actor updates that its running average spans. That average is what challenges the champion."""
    deviation_hidden: Widths = (32,)
    """Widths of the hidden layers of the network that gives the policy's deviations."""
    entropy: SignedRamp = SignedRamp(start=-0.5, end=-1.2, steps=200_000, after=300_000)
    """The entropy that the temperature aims at, for each continuous action. Less of it refines a gait."""
    choice_entropy: Fraction = 0.3
    """The same for discrete choices, as a part of the most that they could have."""
    temperature: Size = Field(default=0.01, gt=0)
    """The entropy's first weight, in scaled rewards."""
    temperature_lr: Size = 3e-3
    """Adam's rate for its logarithm."""
    logit_penalty: Size = 0.01
    """Weight of the squared logits, beside the entropy's."""

    @property
    def critic_outputs(self) -> int:
        return self.atoms

    def horizons(self) -> list[int]:
        """The most steps of reward that each row of a batch sums."""
        return [self.n_step[row % len(self.n_step)] for row in range(self.batch_size)]
