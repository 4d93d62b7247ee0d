"""The learner owns the networks, draws each burst's randomness, and has an engine do the arithmetic."""

import functools
import logging
import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erl import seeds
from erl.learners.actor_critic.config import ActorCriticConfig
from erl.learners.actor_critic.eager import EagerEngine
from erl.learners.actor_critic.engine import Draws, Engine
from erl.learners.actor_critic.graphed import GraphedEngine
from erl.learners.actor_critic.networks import CriticNetworks
from erl.learners.experience import Experience
from erl.learners.learner import BURST, Critic
from erl.learners.network_learner import NetworkLearner
from erl.nets.team import LearnerActor, soft_action
from erl.replay import Replay

log = logging.getLogger(__name__)


class ActorCritic(NetworkLearner):
    config: ActorCriticConfig
    nets: CriticNetworks

    def __init__(self, actor: LearnerActor, seed: int, config: ActorCriticConfig) -> None:
        super().__init__(actor, seed, config)
        self.averaged = self.nets.target_team
        self.actor_period = config.actor_period
        self.engine = self.choose_engine()

    @abstractmethod
    def eager_engine(self) -> EagerEngine: ...

    @abstractmethod
    def compiled_engine(self) -> Engine: ...

    @abstractmethod
    def draw(self, updates: int, rng: np.random.Generator) -> Draws: ...

    @abstractmethod
    def rule(self, replay: Replay, steps: int) -> Any:
        """The settings as they stand at `steps`, as the engines take them."""

    @abstractmethod
    def agent_value(self, agent: int, states: Tensor, action: Tensor) -> Tensor:
        """[B]: what an agent's first critic makes of the whole team's action."""

    @property
    def engine_name(self) -> str:  # type: ignore[override]
        return self.engine.name

    def begin(self, replay: Experience) -> None:
        sampling = replay.memory.config
        if sampling.prioritized and sampling.own_fraction:
            log.info("Priorities choose the whole of each batch, so replay.own_fraction is not used.")

    def update(self, replay: Experience, count: int) -> dict[str, float]:
        return {"critic_loss": self.train(replay.memory, count, replay.steps)}

    def train(self, memory: Replay, count: int, steps: int, actor_only: bool = False) -> float:
        """Make `count` updates, with the ramps as at `steps`. Returns the last one's mean squared TD error."""
        loss = math.nan
        for done in range(0, count, BURST):
            self.bursts += 1
            draws = self.draw(min(BURST, count - done), seeds.generator(self.seed, "burst", self.bursts))
            with torch.enable_grad():
                loss = self.engine.burst(memory, self.rule(memory, steps), draws, actor_only)
        return loss

    def improve(self, side: int, genomes: Tensor, replay: Experience, steps: int) -> Tensor:
        actor = self.nets.weights["actor"]
        columns = self.network.genome_columns[side]
        saved = [tensor.clone() for tensor in vars(actor).values()]
        improved = genomes.clone()
        for genome in improved:
            actor.restart(saved[0])
            actor.params[columns] = genome
            self.train(replay.memory, steps, replay.steps, actor_only=True)
            genome.copy_(actor.params[columns])
        for tensor, before in zip(vars(actor).values(), saved, strict=True):
            tensor.copy_(before)
        return torch.where(improved.isfinite().all(dim=1, keepdim=True), improved, genomes)

    def critic(self, side: int) -> Critic:
        return functools.partial(self.value, side)

    def value(self, side: int, states: Tensor, actions: Tensor) -> Tensor:
        """[B]: what the first critics make of a side's actions, with the learner playing any other sides."""
        agents = self.blueprint.spec.agents
        members = list(self.blueprint.sides.values())[side]
        given = dict(zip(members, actions.split([agents[i].action for i in members], dim=1), strict=True))
        parts = [
            given[i] if i in given else soft_action(self.blueprint, i, self.network.actor(i), states)
            for i in range(len(agents))
        ]
        joint = torch.cat(parts, dim=1)
        return torch.stack([self.agent_value(i, states, joint) for i in members]).sum(dim=0)

    def choose_engine(self) -> Engine:
        if self.is_compiled():
            return self.compiled_engine()
        if self.device.type == "cuda" and self.config.engine == "auto":
            return GraphedEngine(self.eager_engine())
        return self.eager_engine()

    def masters(self) -> int:
        """How many logits the masters of sub-policies have in all."""
        subs = self.blueprint.config.sub_policies
        return len(self.blueprint.spec.agents) * subs if subs > 1 else 0

    def shared_rule(self, replay: Replay, steps: int) -> dict[str, Any]:
        """The fields that every method's rule has."""
        config, sampling, awake = self.config, replay.config, self.is_awake(steps)
        return {
            "gamma": config.gamma,
            "reward_scale": self.reward_scale,
            "own": round(sampling.own_fraction * config.batch_size),
            "alpha": sampling.alpha,
            "beta": sampling.beta.at(steps),
            "epsilon": sampling.epsilon,
            "central": config.critic_view == "central",
            "actor_lr": config.actor_lr.at(steps) * awake,
            "critic_lr": config.critic_lr.at(steps),
            "master_lr": config.master_lr.at(steps) * awake,
            "encoder_lr": config.critic_lr.at(steps) * awake,
            "weight_decay": config.weight_decay,
            "gradient_clip": config.gradient_clip,
            "actor_period": config.actor_period,
            "tau": config.tau,
        }
