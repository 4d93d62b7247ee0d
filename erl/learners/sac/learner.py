"""SAC as a `Learner`."""

from typing import Any

import numpy as np
from torch import Tensor

from erl.episode import Sampling
from erl.kernels.sac import Rule
from erl.learners.actor_critic.engine import Draws, gumbel
from erl.learners.actor_critic.learner import ActorCritic
from erl.learners.experience import Experience
from erl.learners.sac.compiled import NumbaEngine
from erl.learners.sac.config import SACConfig
from erl.learners.sac.networks import SoftNetworks
from erl.learners.sac.reference import TorchEngine
from erl.learners.sac.returns import ReturnScale
from erl.nets.team import LearnerActor
from erl.replay import Replay

_AVERAGED_PART = 0.05
"""Of the actor's updates so far. A young actor changes too fast for a longer average."""


class SAC(ActorCritic):
    """The options are the settings of `SACConfig`."""

    config_class = SACConfig
    config: SACConfig
    nets: SoftNetworks

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, SACConfig(**options))
        self._returns = ReturnScale(self.config.gamma)

    def new_networks(self, seed: int) -> SoftNetworks:
        return SoftNetworks(self.network, self.config, seed)

    def eager_engine(self) -> TorchEngine:
        return TorchEngine(self.nets, self.config)

    def compiled_engine(self) -> NumbaEngine:
        return NumbaEngine(self.nets, self.config)

    def update(self, replay: Experience, count: int) -> dict[str, float]:
        self.reward_scale = self._returns.follow(replay.memory)
        return super().update(replay, count)

    def learned_sampling(self) -> Sampling | None:
        """The softmax of its logits. A continuous action's deviation comes from a network that isn't saved."""
        spec = self.blueprint.spec
        is_continuous = any(agent.continuous for agent in spec.agents)
        return None if is_continuous else Sampling(np.ones(spec.action, np.float32))

    def agent_value(self, agent: int, states: Tensor, action: Tensor) -> Tensor:
        return self.nets.running_value(agent, 0, states, action)

    def draw(self, updates: int, rng: np.random.Generator) -> Draws:
        spec, size = self.blueprint.spec, self.config.batch_size
        uniform = rng.random((updates, size))
        noise = rng.standard_normal((2, updates, spec.action + self.masters(), size), np.float32)
        for choice in [*spec.branch_columns, slice(spec.action, None)]:
            noise[:, :, choice] = gumbel(rng, noise[:, :, choice].shape)
        return Draws(uniform, target_noise=noise[0], actor_noise=noise[1])

    def rule(self, replay: Replay, steps: int) -> Rule:
        config = self.config
        span = min(_AVERAGED_PART * steps * config.updates_per_step / config.actor_period, config.averaging)
        return Rule(
            **self.shared_rule(replay, steps),
            averaging=1 / max(span, 1),
            pessimism=config.pessimism,
            actor_pessimism=config.actor_pessimism,
            entropy=config.entropy.at(steps),
            choice_entropy=config.choice_entropy,
            penalty=config.logit_penalty,
            temperature_lr=config.temperature_lr * self.is_awake(steps),
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"returns": self._returns.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._returns.load_state_dict(state["returns"])
