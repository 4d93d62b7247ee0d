"""Helpers that SAC and TD3 compose: bursts of updates, teams, sub-policies, and their critic as evolution sees it."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erl import seeds
from erl.engines.pytorch import EagerEngine, Engine, GraphedActorCritic, suits_graphs
from erl.learners.experience import Experience, features_at
from erl.learners.learner import BURST, Critic
from erl.nets import flat
from erl.nets.actors import SubPolicies
from erl.nets.heads import straight_through
from erl.nets.team import TeamNetwork, soft_action
from erl.replay import Replay
from erl.replay.memory import Transitions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedules:
    """What changes during a run. Under a CUDA graph these are tensors."""

    reward_scale: float
    reward_centre: float
    beta: float
    actor_lr: float
    critic_lr: float
    master_lr: float
    encoder_lr: float


def choose_engine(learner: Any, compiled: Callable[[Any], Engine]) -> Engine:
    if learner.can_compile():
        return compiled(learner)
    return GraphedActorCritic(learner) if suits_graphs(learner) else EagerEngine(learner)


def note_sampling(_: Any, replay: Experience) -> None:
    sampling = replay.memory.config
    if sampling.prioritized and sampling.own_fraction:
        log.info("Priorities choose the whole of each batch, so replay.own_fraction is not used.")


def train(learner: Any, replay: Replay, count: int, steps: int, actor_only: bool = False) -> float:
    """Make `count` updates, with the schedules as at `steps`. Returns the last one's mean squared TD error."""
    loss = math.nan
    for done in range(0, count, BURST):
        learner.bursts += 1
        rng = seeds.generator(learner.seed, "burst", learner.bursts)
        draws = learner.draw(replay, min(BURST, count - done), rng)
        with torch.enable_grad():
            loss = learner.engine.burst(replay, learner.schedules(replay, steps), draws, actor_only)
    return loss


def shared_schedules(learner: Any, replay: Replay, steps: int) -> dict[str, float]:
    """Nothing that decides the actions moves while the actor rests."""
    config, is_awake = learner.config, steps >= learner.actor_rests_until
    return {
        "reward_scale": learner.reward_scale,
        "reward_centre": learner.rewards.centre,
        "beta": replay.config.beta.at(steps),
        "actor_lr": config.actor_lr.at(steps) * is_awake,
        "critic_lr": config.critic_lr.at(steps),
        "master_lr": config.master_lr.at(steps) * is_awake,
        "encoder_lr": config.critic_lr.at(steps) * is_awake,
    }


def probe(learner: Any, replay: Replay) -> tuple[Transitions, Tensor, Tensor, Tensor]:
    """A batch to take metrics on, with its features, masks and noise. No update's draws change."""
    uniform, _, noise = learner.draw(replay, 1, seeds.generator(learner.seed, "metrics", learner.bursts))
    rows = replay.draw_uniformly(torch.from_numpy(uniform[0]).to(replay.device))
    batch, features = replay.transitions(rows, 1, 1.0), features_at(learner.network, replay, rows)
    return batch, features, replay.columns["mask"][rows], torch.from_numpy(noise[0].T).to(replay.device)


def improve(learner: Any, side: int, genomes: Tensor, replay: Experience, steps: int) -> Tensor:
    """Each genome takes the actor's place for so many updates of the actor alone."""
    actor, columns = learner.nets.weights["actor"], learner.network.genome_columns[side]
    saved = [tensor.clone() for tensor in vars(actor).values()]
    improved = genomes.clone()
    for genome in improved:
        actor.restart(saved[0])
        actor.params[columns] = genome
        train(learner, replay.memory, steps, replay.steps, actor_only=True)
        genome.copy_(actor.params[columns])
    for tensor, before in zip(vars(actor).values(), saved, strict=True):
        tensor.copy_(before)
    return torch.where(improved.isfinite().all(dim=1, keepdim=True), improved, genomes)


def critic_of_side(learner: Any, side: int) -> Critic:
    """What the first critics make of a side's actions, with the learner playing any other sides."""
    blueprint = learner.blueprint
    members = list(blueprint.sides.values())[side]
    widths = [blueprint.spec.agents[i].action for i in members]

    def critic(states: Tensor, actions: Tensor) -> Tensor:
        given = dict(zip(members, actions.split(widths, dim=1), strict=True))
        parts = [
            given[i] if i in given else soft_action(blueprint, i, learner.network.actor(i), states)
            for i in learner.agents
        ]
        joint = torch.cat(parts, dim=1)
        return torch.stack([learner.q_value(i, states, joint) for i in members]).sum(dim=0)

    return critic


def with_action(stored: Tensor, columns: slice, action: Tensor) -> Tensor:
    """An agent replaces its own action, and leaves the others' as stored (Lowe et al., 2017)."""
    return torch.cat([stored[:, : columns.start], action, stored[:, columns.stop :]], dim=1)


def gumbel(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return -np.log(rng.standard_exponential(shape, np.float32) + np.float32(1e-20))


class Actors:
    """A team's actors as they are trained. One with sub-policies has a master, which picks among them."""

    def __init__(self, team: TeamNetwork) -> None:
        self._team = team
        masters = {p for actor in team.actors if isinstance(actor, SubPolicies) for p in actor.master.parameters()}
        self._is_master = torch.cat([torch.full_like(p, p in masters).flatten() for p in flat.trainable(team.actors)])
        subs = team.blueprint.config.sub_policies
        self.noise_width = team.spec.action + (len(team.spec.agents) * subs if subs > 1 else 0)
        """The actions' columns, then the masters' logits."""

    def outputs(self, i: int, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Agent i's raw outputs [B, action], and a loss that keeps a master's logits small and all subs in use."""
        actor, seen = self._team.actor(i), features[:, self._team.blueprint.feature_columns[i]]
        if not isinstance(actor, SubPolicies):
            return actor(seen), features.new_zeros(())
        logits = actor.logits(seen)
        first = self._team.spec.action + i * len(actor.subs)
        raw = actor(seen, straight_through(logits + noise[:, first : first + len(actor.subs)]))
        usage = logits.softmax(dim=1).mean(dim=0)
        return raw, 0.002 * logits.square().sum(dim=1).mean() + 0.5 * (usage * (usage + 1e-8).log()).sum()

    def learning_rates(self, now: Schedules) -> Tensor:
        """Of each weight in the genome."""
        return now.actor_lr + self._is_master * (now.master_lr - now.actor_lr)
