"""SAC's settings, what those on `auto` become, and its schedules."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from erl.learners.config import AUTOMATIC, ActorCriticConfig, ActorCriticSchedules
from erl.learners.sac.horizon import LONGEST_HORIZON
from erl.nets.blueprint import Blueprint
from erl.replay.lengths import Lengths
from erl.settings import Count, Fraction, Function, Positive, Ramp, SignedRamp, Size, Widths

_HORIZON_STEPS = 80_000


class SACConfig(ActorCriticConfig):
    gpu_work: ClassVar[int] = 15_000_000
    automatic: ClassVar[tuple[str, ...]] = (*AUTOMATIC, "n_step", "long_gamma", "horizon_steps", "entropy")

    method: Function = "sac"
    precision: Literal["float32", "bfloat16"] = "float32"
    """The Numba engine's number type. bfloat16, where the CPU has it, is a little faster and can cost return."""
    explore: Literal["policy", "noise"] = "policy"
    """Its episodes sample its policy, or add the noise of the `exploration` settings to the policy's mean."""
    shard_size: Count = 64
    """Rows of a batch that share batch norm's statistics and a core. 0, or no divisor of the batch, is all of them."""
    recent_steps: Count = 40_000
    """Half of each batch comes from so many of the latest steps. 0 is none, as it is with priorities."""
    soap_inputs: Count = 256
    """A critic's layers with up to so many inputs are preconditioned by SOAP. 0 leaves them all to AdamW."""
    long_gamma: Fraction = 0.0
    """Where nothing terminates, the discount grows to this once the learner has stalled. 0 keeps `gamma`.

    `auto` is 1 - 1000 / T² for episodes of T steps, up to 0.999; or 0 where `gamma` is given."""
    horizon_steps: Count = 0
    """The horizon starts short, and grows to `gamma`'s in so many steps. 0 starts at `gamma`.

    `auto` is 80,000 where long episodes end early; or 0 where `gamma` is given, or the start is trained."""
    rate_gain: Fraction = 0.1
    """Where nothing terminates, this part of the mean value is taken off each reward, to keep values near zero."""
    n_step: Widths = Field(default=(1, 3), min_length=1)
    """Steps of reward before the target bootstraps. Several values share each batch equally.

    `auto` is [1, 3], or [1, 1, 3, 8] where no episode of the warm-up lasts to the time limit."""
    critics: Positive = 2
    """Critics for each agent. `auto` is 1 where no episode of the warm-up ends early, and else 2."""
    critic_hidden: Widths = Field(default=(128, 128), min_length=1)
    """Widths of a critic's hidden layers."""
    atoms: Positive = Field(default=48, ge=2)
    """How many returns a critic's distribution is over."""
    pessimism: Fraction = 0.7
    """The weight of the lowest critic in the target. The critics share the rest equally."""
    actor_pessimism: Fraction = 0.5
    """The weight of the lowest critic in the value that the actor climbs."""
    actor_lr: Ramp = Ramp(start=1e-3, end=3e-4, steps=1_000_000)
    """The learning rate of the actor, or of each sub-policy."""
    actor_period: Positive = 2
    """Critic updates for each actor update."""
    tau: Fraction = 0.02
    """How far the target critics and batch norm's running statistics move at each update."""
    averaging: Positive = 1000
    """The most actor updates that its running average spans. That average is what is evaluated and saved."""
    deviation_hidden: Widths = (32,)
    """Widths of the hidden layers of the network that gives the policy's standard deviations."""
    entropy: SignedRamp = SignedRamp(start=-0.5, end=-1.2, steps=200_000, after=300_000)
    """The target entropy for each continuous action. Less of it refines a gait.

    Where all the warm-up's episodes end early, `auto` falls from step 50,000 to 200,000; later with fewer updates."""
    choice_entropy: Fraction = 0.3
    """The target entropy of discrete choices, as a part of the most that they could have."""
    temperature: Size = Field(default=0.01, gt=0)
    """The entropy's initial weight, in scaled rewards."""
    temperature_lr: Size = 3e-3
    """The learning rate of the temperature's logarithm."""
    logit_penalty: Size = 0.01
    """Weight of the squared logits, beside the entropy's."""
    centre_rewards: bool = True
    """While no episode has ended early, a constant in the rewards says nothing: take the warm-up's mean off them."""
    imitation_steps: Count = 5000
    """An initial policy or a teacher is imitated with a weight that halves in so many steps. 0 turns that off."""

    @property
    def critic_outputs(self) -> int:
        return self.atoms

    @property
    def imitation_half_life(self) -> int:
        return self.imitation_steps

    @property
    def shards(self) -> int:
        is_divided = self.shard_size and self.batch_size % self.shard_size == 0
        return self.batch_size // self.shard_size if is_divided else 1

    def for_episodes(self, lengths: Lengths, gamma: float) -> dict[str, Any]:
        """If episodes can end early, use two critics. If they all do, look further ahead and grow steady sooner."""
        all_end_early = not (lengths.are_fixed or lengths.have_been_truncated)
        long_gamma = round(1 - 1 / min(lengths.limit**2 / LONGEST_HORIZON, LONGEST_HORIZON), 4)
        may_grow = "gamma" in self.on_auto() and long_gamma > gamma
        return {
            "critics": 1 if lengths.are_fixed else 2,
            "n_step": (1, 1, 3, 8) if all_end_early else (1, 3),
            "entropy": self._entropy_where_ending_early() if all_end_early else self.entropy,
            "long_gamma": long_gamma if may_grow and not lengths.have_terminated else 0.0,
            "horizon_steps": _HORIZON_STEPS if may_grow and lengths.ends_early else 0,
        }

    def _entropy_where_ending_early(self) -> SignedRamp:
        """Random actions end those episodes, so it falls sooner. But a gait must settle first, which takes updates."""
        usual = type(self).model_fields["updates_per_step"].default
        slowness = max(1, usual / (self.updates_per_step or usual))
        return SignedRamp(start=-0.5, end=-1.2, steps=round(150_000 * slowness), after=round(50_000 * slowness))

    def n_steps(self) -> np.ndarray:
        """[B]: the most steps of reward that each row of a batch sums."""
        return np.array(self.n_step)[self._places_in_shards() % len(self.n_step)]

    def recent_rows(self, draws: int) -> np.ndarray:
        """[draws] bool: those of a batch's draws that come from the latest steps."""
        return self._places_in_shards()[:draws] // len(self.n_step) % 2 == 1

    def _places_in_shards(self) -> np.ndarray:
        return np.arange(self.batch_size) // self.shards

    def deviation_widths(self, blueprint: Blueprint) -> list[list[int]]:
        return [blueprint.deviation_widths(agent, self.deviation_hidden) for agent in blueprint.actors]


@dataclass(frozen=True)
class SACSchedules(ActorCriticSchedules):
    temperature_lr: float
    entropy: float
    averaging: float
    imitation: float
    rate_gain: float
