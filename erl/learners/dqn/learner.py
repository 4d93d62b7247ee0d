"""DQN as a `Learner`. The genome is the network that ranks the actions, so every genome acts greedily."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erl import seeds
from erl.episode import Normaliser, Sampling
from erl.errors import ErlError
from erl.kernels.dqn import Rule
from erl.learners.dqn.compiled import NumbaEngine
from erl.learners.dqn.config import DQNConfig
from erl.learners.dqn.reference import TorchEngine, chosen, q_values
from erl.learners.experience import Experience
from erl.learners.learner import Critic
from erl.learners.network_learner import NetworkLearner
from erl.learners.valued import ValuedNetworks
from erl.nets.team import LearnerActor
from erl.replay import Replay

_VALUE_SCALE = 0.1
"""Multiplies rewards of a size near 1, so that the values of a hundred steps' worth stay near 10."""


class DQN(NetworkLearner):
    """The options are the settings of `DQNConfig`."""

    config_class = DQNConfig
    config: DQNConfig
    nets: ValuedNetworks

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        if any(agent.continuous for agent in actor.network.spec.agents):
            raise ErlError(
                "dqn makes only discrete choices, and this env has continuous actions. "
                "Set learner.method to sac, td3, ppo, a2c or impala."
            )
        super().__init__(actor, seed, DQNConfig(**options))
        self.averaged = self.nets.target_team
        self.engine = (NumbaEngine if self.is_compiled() else TorchEngine)(self.nets, self.config)
        self.engine_name = self.engine.name

    def new_networks(self, seed: int) -> ValuedNetworks:
        return ValuedNetworks(self.network, self.config, seed)

    def sampling(self, steps: int) -> Sampling:
        return Sampling(np.zeros(self.blueprint.spec.action, np.float32), self.config.epsilon.at(steps))

    def rescale(self, normaliser: Normaliser, reward_scale: float) -> None:
        super().rescale(normaliser, reward_scale)
        self.reward_scale = reward_scale * _VALUE_SCALE

    def update(self, replay: Experience, count: int) -> dict[str, float]:
        self.bursts += 1
        uniform = seeds.generator(self.seed, "burst", self.bursts).random((count, self.config.batch_size))
        with torch.enable_grad():
            return {"critic_loss": self.engine.burst(replay.memory, self.rule(replay.memory, replay.steps), uniform)}

    def rule(self, replay: Replay, steps: int) -> Rule:
        config, sampling = self.config, replay.config
        return Rule(
            gamma=config.gamma,
            reward_scale=self.reward_scale,
            own=round(sampling.own_fraction * config.batch_size),
            alpha=sampling.alpha,
            beta=sampling.beta.at(steps),
            epsilon=sampling.epsilon,
            double=config.double,
            dueling=config.dueling,
            lr=config.lr.at(steps),
            actor_lr=config.lr.at(steps) * self.is_awake(steps),
            gradient_clip=config.gradient_clip,
            target_period=config.target_period,
            tau=config.tau,
        )

    def critic(self, side: int) -> Critic:
        return functools.partial(self._value, side)

    def _value(self, side: int, states: Tensor, actions: Tensor) -> Tensor:
        """[B]: the expected Q of a side's choices, which come as probabilities."""
        features = states[:, : self.blueprint.feature_columns[-1].stop]  # operators' states end with the mask
        q = q_values(self.network, self.nets.value if self.config.dueling else None, features)
        agents, members = self.blueprint.spec.agents, list(self.blueprint.sides.values())[side]
        choices = actions.split([agents[i].action for i in members], dim=1)
        values = [chosen(q[i], own, agents[i]).mean(dim=1) for i, own in zip(members, choices, strict=True)]
        return torch.stack(values).sum(dim=0)
