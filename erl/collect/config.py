from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from erl.envs.codec.spaces import holds_only_flags
from erl.settings import Count, Fraction, Positive, Ramp, Settings, Size
from erl.specs import EnvSpec

EPISODE_CAP = 2000
"""Steps, in an env that declares no time limit."""


def _pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


class ExplorationConfig(Settings):
    warmup_steps: Count = 5000
    """Steps of random play before the learner starts."""
    process: Literal["gaussian", "ou"] = "gaussian"
    """The learner's action noise. `ou` is Ornstein-Uhlenbeck, from 0 in each episode."""
    sigma: Annotated[tuple[Size, Size], BeforeValidator(_pair)] = (0.1, 0.3)
    """The noise's standard deviation, or a range to draw one from for each episode."""
    wander: Fraction = 0.5
    """The part of its episodes that are random walks until it finds a reward. Above 0, flat rewards widen `sigma`."""
    dimensions: Count = 0
    """An agent with more continuous actions than this gets less noise on each, and as much in all. 0 is no limit."""
    scale: Ramp = Ramp.constant(1.0)
    """Multiplies the noise. A ramp decays it."""
    correlation: Fraction = 0.5
    """The correlation between one step's Gaussian noise and the next."""
    theta: Fraction = 0.15
    """The Ornstein-Uhlenbeck process's pull towards 0."""


class RolloutConfig(Settings):
    round_steps: Positive = 250
    """About how many steps are played while the learner trains on the earlier ones."""
    overlap: bool = False
    """The learner also plays and trains in the rounds of the population and the evaluation. It needs spare workers."""
    update_slots: Count = 64
    """With more slots than this, `learner.updates_per_step: auto` falls in proportion. 0 is no limit."""
    max_episode_steps: Positive | None = None
    """Cut episodes here. By default the env's own limit, or 2,000 if it declares none."""
    normalise_observations: Literal["auto"] | bool = "auto"
    """Standardise observations. `auto` does, but for a game's board of 0s and 1s."""
    scales: Literal["warm-up", "running"] = "running"
    """Whether the scales of observations and rewards are fixed as the warm-up ends, or follow the whole run."""
    timeout: Size = 120.0
    """Seconds without a step after which a worker is replaced. 0 is never."""
    retries: Count = 3
    """How often a job is repeated after its worker or simulator dies or hangs."""

    def normalises(self, spec: EnvSpec) -> bool:
        """A piece means as much on a square where it is rare, so scaling a board by squares would only distort it."""
        if self.normalise_observations != "auto":
            return self.normalise_observations
        return not (spec.turn_based and all(holds_only_flags(agent.observation_space) for agent in spec.agents))
