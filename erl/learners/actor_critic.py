"""What SAC and TD3 share: their bursts' draws, teams, sub-policies, and their critic as evolution sees it."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from erl import seeds
from erl.learners.built_in import Now, OffPolicy
from erl.learners.config import ActorCriticConfig, ActorCriticSchedules
from erl.learners.engines import Stages, Update
from erl.learners.experience import Experience, features_at
from erl.learners.learner import Critic
from erl.nets import flat
from erl.nets.actors import SubPolicies
from erl.nets.heads import straight_through
from erl.nets.team import LearnerActor, TeamNetwork, soft_action
from erl.replay import Replay
from erl.replay.memory import Transitions


class Draws(NamedTuple):
    """The plan of U updates. Choices get Gumbel noise."""

    uniform: np.ndarray  # [U, draws_per_batch] float64
    target_noise: np.ndarray  # [U, action, B]
    actor_noise: np.ndarray  # [U, action + agents * sub_policies, B]
    actor_only: bool = False

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.uniform, self.target_noise, self.actor_noise


class ActorCritic(OffPolicy[Now, Draws]):
    config: ActorCriticConfig

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, **options)
        self.actors = TrainedActors(self.network)

    def stages(self, number: int) -> Stages:
        """Of the update with that number, from 1."""
        raise NotImplementedError

    def q_value(self, i: int, features: Tensor, action: Tensor) -> Tensor:
        """[B], by agent i's first critic."""
        raise NotImplementedError

    def updates(self, plan: Draws) -> Iterable[Update]:
        on_device = [torch.from_numpy(draw).to(self.device) for draw in plan.arrays]
        numbers = itertools.count(int(self.nets.weights["critic"].steps) + 1)
        for number, *inputs in zip(numbers, *on_device, strict=False):
            yield Update(inputs, Stages(critics=False, targets=False) if plan.actor_only else self.stages(number))

    def actor_critic_schedules(self, replay: Replay, steps: int) -> ActorCriticSchedules:
        """Nothing that decides the actions moves while the actor rests."""
        config, is_awake = self.config, steps >= self.actor_rests_until
        return ActorCriticSchedules(
            **vars(self.replay_schedules(replay, steps)),
            actor_lr=config.actor_lr.at(steps) * is_awake,
            critic_lr=config.critic_lr.at(steps),
            master_lr=config.master_lr.at(steps) * is_awake,
            encoder_lr=config.critic_lr.at(steps) * is_awake,
        )

    @property
    def averaged(self) -> TeamNetwork:
        return self.nets.target_team

    def probe(self, replay: Replay) -> tuple[Transitions, Tensor, Tensor, Tensor]:
        """A batch to take metrics on, with its features, masks and noise. No update's draws change."""
        draws = self.draw(replay, 1, seeds.generator(self.seed, "metrics", self.bursts))
        rows = replay.draw_uniformly(torch.from_numpy(draws.uniform[0]).to(replay.device))
        noise = torch.from_numpy(draws.actor_noise[0].T[: len(rows)]).to(replay.device)
        batch, features = replay.transitions(rows, 1, 1.0), features_at(self.network, replay, rows)
        return batch, features, replay.columns["mask"][rows], noise

    def improve(self, side: int, genomes: Tensor, replay: Experience, steps: int) -> Tensor:
        """Each genome takes the actor's place for so many updates of the actor alone."""
        actor, columns = self.nets.weights["actor"], self.network.genome_columns[side]
        saved = [tensor.clone() for tensor in vars(actor).values()]
        improved, now = genomes.clone(), self.schedules(replay.memory, replay.steps)
        for genome in improved:
            actor.restart(saved[0])
            actor.params[columns] = genome
            for plan in self.plans(replay.memory, steps):
                self.engine.burst(replay.memory, now, plan._replace(actor_only=True))
            genome.copy_(actor.params[columns])
        for tensor, before in zip(vars(actor).values(), saved, strict=True):
            tensor.copy_(before)
        return torch.where(improved.isfinite().all(dim=1, keepdim=True), improved, genomes)

    def critic(self, side: int) -> Critic:
        """What the first critics make of a side's actions, with the learner playing any other sides."""
        members = list(self.blueprint.sides.values())[side]
        widths = [self.spec.agents[i].action for i in members]

        def critic(states: Tensor, actions: Tensor) -> Tensor:
            given = dict(zip(members, actions.split(widths, dim=1), strict=True))
            parts = [
                given[i] if i in given else soft_action(self.blueprint, i, self.network.actor(i), states)
                for i in self.agents
            ]
            joint = torch.cat(parts, dim=1)
            return torch.stack([self.q_value(i, states, joint) for i in members]).sum(dim=0)

        return critic


def with_action(stored: Tensor, columns: slice, action: Tensor) -> Tensor:
    """An agent replaces its own action, and leaves the others' as stored (Lowe et al., 2017)."""
    if action.shape == stored.shape:
        return action
    return torch.cat([stored[:, : columns.start], action, stored[:, columns.stop :]], dim=1)


def gumbel(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return -np.log(rng.standard_exponential(shape, np.float32) + np.float32(1e-20))


class TrainedActors:
    """A team's actors as they are trained. One with sub-policies has a master, which picks among them."""

    def __init__(self, team: TeamNetwork) -> None:
        self._team = team
        masters = {p for actor in team.actors if isinstance(actor, SubPolicies) for p in actor.master.parameters()}
        self._is_master = torch.cat([torch.full_like(p, p in masters).flatten() for p in flat.trainable(team.actors)])
        subs = team.blueprint.config.sub_policies
        self.noise_width = team.spec.action + (len(team.spec.agents) * subs if subs > 1 else 0)
        """The actions' columns, then the masters' logits."""

    def outputs(self, i: int, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor | None]:
        """Agent i's raw outputs [B, action], and a master's loss, to keep its logits small and all subs in use."""
        actor, seen = self._team.actor(i), features[:, self._team.blueprint.feature_columns[i]]
        if not isinstance(actor, SubPolicies):
            return actor(seen), None
        logits = actor.logits(seen)
        first = self._team.spec.action + i * len(actor.subs)
        raw = actor(seen, straight_through(logits + noise[:, first : first + len(actor.subs)]))
        usage = logits.softmax(dim=1).mean(dim=0)
        return raw, 0.002 * logits.square().sum(dim=1).mean() + 0.5 * (usage * (usage + 1e-8).log()).sum()

    def learning_rates(self, now: ActorCriticSchedules) -> Tensor | float:
        """Of each weight in the genome."""
        if self._team.blueprint.config.sub_policies == 1:
            return now.actor_lr
        return now.actor_lr + self._is_master * (now.master_lr - now.actor_lr)
