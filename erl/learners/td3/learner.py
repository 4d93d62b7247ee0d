"""TD3 as a `Learner`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erl.episode import Normaliser, Player
from erl.kernels.td3 import Rule
from erl.learners.actor_critic.engine import Draws, gumbel
from erl.learners.actor_critic.learner import ActorCritic
from erl.learners.actor_critic.networks import CriticNetworks
from erl.learners.experience import Experience
from erl.learners.td3.compiled import NumbaEngine
from erl.learners.td3.config import TD3Config
from erl.learners.td3.critics import build_critic
from erl.learners.td3.reference import TorchEngine
from erl.nets.team import LearnerActor, Percepts
from erl.replay import Replay

_CHECK_PERIOD = 5  # bursts
_CHECKED_STEPS = 32


class TD3(ActorCritic):
    """The options are the settings of `TD3Config`."""

    config_class = TD3Config
    config: TD3Config

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, TD3Config(**options))
        self._exploded = False

    def new_networks(self, seed: int) -> CriticNetworks:
        nets = CriticNetworks(self.network, seed)
        nets.build_critics(self.config, partial(build_critic, self.config), seed)
        return nets

    def eager_engine(self) -> TorchEngine:
        return TorchEngine(self.nets)

    def compiled_engine(self) -> NumbaEngine:
        return NumbaEngine(self.nets, self.config)

    def rescale(self, normaliser: Normaliser, reward_scale: float) -> None:
        super().rescale(normaliser, reward_scale)
        if self.config.normalise_rewards:
            self.reward_scale = reward_scale

    def agent_value(self, agent: int, states: Tensor, action: Tensor) -> Tensor:
        return self.nets.critic.twin(agent, 0, states, action).reshape(-1)

    def update(self, replay: Experience, count: int) -> dict[str, float]:
        figures = super().update(replay, count)
        if self.bursts % _CHECK_PERIOD == 0:
            self._exploded |= self._is_beyond_any_return(replay.memory, error=math.sqrt(figures["critic_loss"]))
        return figures

    @torch.no_grad()
    def _is_beyond_any_return(self, memory: Replay, error: float) -> bool:
        """No true value exceeds the largest reward over 1 - gamma. Are the critics' values or errors far past that?"""
        largest_reward = float(memory.columns["reward"][: memory.next_id].abs().max()) * self.reward_scale
        bound = max(largest_reward, 1) / max(1 - self.config.gamma, 1e-6)
        rows = memory.draw_uniformly(torch.arange(_CHECKED_STEPS, device=self.device) / _CHECKED_STEPS)
        states = self.network.features(Percepts(*memory.window(rows, self.blueprint.window)))
        action = memory.columns["action"][rows]
        values = torch.stack([self.agent_value(i, states, action) for i in range(len(self.blueprint.spec.agents))])
        return error > 2 * bound or float(values.abs().max()) > 10 * bound

    @property
    def diverged(self) -> bool:
        return self._exploded or super().diverged

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        super().restart(players, attempt, rest_until)
        self._exploded = False

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"exploded": self._exploded}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._exploded = state["exploded"]
        super().load_state_dict(state)

    def draw(self, updates: int, rng: np.random.Generator) -> Draws:
        config, spec, size = self.config, self.blueprint.spec, self.config.batch_size
        uniform = rng.random((updates, size))
        target_noise = rng.standard_normal((updates, spec.action, size), np.float32)
        target_noise *= config.target_noise
        np.clip(target_noise, -config.target_noise_clip, config.target_noise_clip, out=target_noise)
        actor_noise = np.zeros((updates, spec.action + self.masters(), size), np.float32)
        for branch in spec.branch_columns:
            target_noise[:, branch] = config.target_noise * gumbel(rng, target_noise[:, branch].shape)
        for choice in [*spec.branch_columns, slice(spec.action, None)]:
            actor_noise[:, choice] = gumbel(rng, actor_noise[:, choice].shape)
        return Draws(uniform, target_noise, actor_noise)

    def rule(self, replay: Replay, steps: int) -> Rule:
        config = self.config
        return Rule(
            **self.shared_rule(replay, steps),
            n_step=config.n_step,
            huber=config.huber or math.inf,
            normalise_gradient=config.normalise_gradient,
            penalty=config.penalty.at(steps),
            target_period=config.target_period,
        )
