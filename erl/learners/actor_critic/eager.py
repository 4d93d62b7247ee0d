"""The parts of a PyTorch update that don't depend on the method."""

import itertools
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from erl.learners.actor_critic.engine import Draws
from erl.learners.actor_critic.networks import CriticNetworks
from erl.nets import flat
from erl.nets.actors import SubPolicies
from erl.nets.heads import straight_through
from erl.nets.team import Percepts, TeamNetwork
from erl.replay import Replay


class Stages(NamedTuple):
    """What one update moves."""

    critics: bool
    actors: bool
    targets: bool


def master_loss(logits: Tensor) -> Tensor:
    """Keeps a master's logits [B, subs] small, and every sub-policy in use across the batch."""
    usage = logits.softmax(dim=1).mean(dim=0)
    return 0.002 * logits.square().sum(dim=1).mean() + 0.5 * (usage * (usage + 1e-8).log()).sum()


class EagerEngine(ABC):
    name = "torch"
    ramped: ClassVar[tuple[str, ...]] = ("reward_scale", "beta", "actor_lr", "critic_lr", "master_lr", "encoder_lr")
    """The fields of the rule that change during a run. `update` takes each as a number or as a tensor."""

    def __init__(self, nets: CriticNetworks) -> None:
        self.nets = nets
        self.blueprint = nets.team.blueprint
        self.spec = nets.team.spec
        self.agents = range(len(self.spec.agents))
        masters = {p for actor in nets.team.actors if isinstance(actor, SubPolicies) for p in actor.master.parameters()}
        self._is_master = torch.cat(
            [torch.full_like(p, p in masters).flatten() for p in flat.trainable(nets.team.actors)]
        )

    @abstractmethod
    def update(self, replay: Replay, rule: Any, draws: list[Tensor], stages: Stages) -> Tensor:
        """One update, which never waits for the device. Returns the mean squared TD error."""

    @abstractmethod
    def stages(self, rule: Any, step: int) -> Stages:
        """Of update number `step`, from 1."""

    def schedule(self, rule: Any, draws: Draws, actor_only: bool) -> list[tuple[list[Tensor], Stages]]:
        """Each update's draws, on the device, and its stages."""
        on_device = [torch.from_numpy(draw).to(self.nets.team.genome.device) for draw in draws]
        steps = itertools.count(int(self.nets.weights["critic"].steps) + 1)
        return [
            (own, Stages(False, True, False) if actor_only else self.stages(rule, step))
            for step, *own in zip(steps, *on_device, strict=False)
        ]

    def burst(self, replay: Replay, rule: Any, draws: Draws, actor_only: bool) -> float:
        for own, stages in self.schedule(rule, draws, actor_only):
            loss = self.update(replay, rule, own, stages)
        return float(loss)

    def features(self, team: TeamNetwork, replay: Replay, rows: Tensor) -> Tensor:
        return team.features(Percepts(*replay.window(rows, self.blueprint.window)))

    def outputs(self, i: int, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Agent i's raw outputs [B, action], and its master's loss. A master draws its choice with `noise`."""
        actor = self.nets.team.actor(i)
        seen = features[:, self.blueprint.feature_columns[i]]
        if not isinstance(actor, SubPolicies):
            return actor(seen), features.new_zeros(())
        logits = actor.logits(seen)
        first = self.spec.action + i * len(actor.subs)
        choice = straight_through(logits + noise[:, first : first + len(actor.subs)])
        return actor(seen, choice), master_loss(logits)

    def actor_rates(self, rule: Any) -> Tensor:
        """The learning rate of each weight in the genome."""
        return rule.actor_lr + self._is_master * (rule.master_lr - rule.actor_lr)

    def gradients(self, loss: Tensor, **modules: nn.Module) -> dict[str, Tensor]:
        """Flat, for each module that has anything to train."""
        parameters = {name: own for name, module in modules.items() if (own := flat.trainable(module))}
        everything = [p for own in parameters.values() for p in own]
        grads = iter(torch.autograd.grad(loss, everything, materialize_grads=True))
        return {name: torch.cat([next(grads).reshape(-1) for _ in own]) for name, own in parameters.items()}
