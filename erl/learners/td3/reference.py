"""The learner's update in PyTorch: the readable reference, for any network on any device."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from erl.learners.td3 import losses
from erl.learners.td3.engine import Draws, Rule
from erl.learners.td3.networks import Networks
from erl.nets import flat
from erl.nets.actors import SubPolicies
from erl.nets.heads import centre_branches, straight_through, to_action
from erl.nets.team import Percepts, TeamNetwork
from erl.replay import Replay
from erl.replay.memory import Transitions


class Stages(NamedTuple):
    """What one update moves."""

    critics: bool
    actors: bool
    targets: bool


class TorchEngine:
    name = "torch"

    def __init__(self, nets: Networks) -> None:
        self.nets, self.blueprint, self.spec = nets, nets.team.blueprint, nets.team.spec
        masters = {p for actor in nets.team.actors if isinstance(actor, SubPolicies) for p in actor.master.parameters()}
        self._is_master = torch.cat(
            [torch.full_like(p, p in masters).flatten() for p in flat.trainable(nets.team.actors)]
        )

    def burst(self, replay: Replay, rule: Rule, draws: Draws, actor_only: bool, master_lr: float) -> float:
        on_device, done = (
            [torch.from_numpy(draw).to(replay.device) for draw in draws],
            int(self.nets.weights["critic"].steps),
        )
        for step, *own in zip(itertools.count(done + 1), *on_device, strict=False):
            periodic = Stages(True, step % rule.actor_period == 0, step % rule.target_period == 0)
            loss = self._step(replay, rule, master_lr, own, Stages(False, True, False) if actor_only else periodic)
        return float(loss)

    def _step(self, replay: Replay, rule: Rule, master_lr: float, draws: list[Tensor], stages: Stages) -> Tensor:
        return self.update(replay, rule, master_lr, draws, stages)

    def update(
        self, replay: Replay, rule: Rule, master_lr: float | Tensor, draws: list[Tensor], stages: Stages
    ) -> Tensor:
        """One update, which never waits for the device. Returns the mean squared TD error."""
        nets, uniform, target_noise, actor_noise = self.nets, draws[0], draws[1].T, draws[2].T
        rows, weight = replay.draw(uniform, rule.own, rule.beta)
        batch = replay.transitions(rows, rule.n_step, rule.gamma)
        features = nets.team.features(Percepts(*replay.window(rows, self.blueprint.window)))
        error = weight.new_zeros(1, len(rows))
        if stages.critics:
            error = self._td_errors(replay, rule, batch, features, target_noise)
            loss = losses.critic_loss(error, weight, rule.huber)
            self._descend(loss, {"critic": nets.critic, "encoder": nets.team.encoders}, rule.critic_lr, rule)
            error = error.detach()
            if replay.priorities is not None:
                replay.priorities.update(rows, error.abs().mean(dim=0), rule.alpha, rule.epsilon)
        if stages.actors:
            mask = replay.columns["mask"][rows]
            each = [self._actor_loss(i, rule, batch, features.detach(), mask, actor_noise) for i in self._agents]
            lr = rule.actor_lr + self._is_master * (master_lr - rule.actor_lr)
            self._descend(torch.stack(each).sum(), {"actor": nets.team.actors}, lr, rule)
        if stages.targets:
            for weights in nets.weights.values():
                weights.target.lerp_(weights.params, rule.tau)
        return error.square().mean()

    @property
    def _agents(self) -> range:
        return range(len(self.spec.agents))

    def _td_errors(self, replay: Replay, rule: Rule, batch: Transitions, features: Tensor, noise: Tensor) -> Tensor:
        """[agents * critics, B], zero where an agent is absent."""
        nets, errors = self.nets, []
        with torch.no_grad():
            later = nets.target_team.features(Percepts(*replay.window(batch.next_rows, self.blueprint.window)))
            mask = replay.columns["mask"][batch.next_rows]
            actions = [self._act(nets.target_team, i, later, mask, noise) for i in self._agents]
            next_action = torch.cat([a * batch.next_acting[:, i, None] for i, a in enumerate(actions)], dim=1)
        for i in self._agents:
            with torch.no_grad():
                next_q = nets.target_critic(i, later, next_action)
                target = losses.td_target(batch.reward[:, i] * rule.reward_scale, batch.discount[:, i], next_q)
            errors.append((nets.critic(i, features, batch.action) - target) * batch.acting[:, i])
        return torch.cat(errors)

    def _act(self, team: TeamNetwork, i: int, features: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        own = self.spec.action_columns[i]
        raw = team.actor(i)(features[:, self.blueprint.feature_columns[i]])
        return to_action(raw, self.spec.agents[i], mask[:, own], noise[:, own])

    def _actor_loss(
        self, i: int, rule: Rule, batch: Transitions, features: Tensor, mask: Tensor, noise: Tensor
    ) -> Tensor:
        """Agent i replaces its own action and leaves the others' as stored (Lowe et al., 2017)."""
        agent, own, acting = self.spec.agents[i], self.spec.action_columns[i], batch.acting[:, i, None]
        actor, seen = self.nets.team.actor(i), features[:, self.blueprint.feature_columns[i]]
        if isinstance(actor, SubPolicies):
            logits, first = actor.logits(seen), self.spec.action + i * len(actor.subs)
            raw = actor(seen, straight_through(logits + noise[:, first : first + len(actor.subs)]))
            regulariser = losses.master_loss(logits)
        else:
            raw, regulariser = actor(seen), features.new_zeros(())
        action = to_action(raw, agent, mask[:, own], noise[:, own], pick=straight_through)

        probe = action.detach().requires_grad_()
        joint = torch.cat([batch.action[:, : own.start], probe, batch.action[:, own.stop :]], dim=1)
        (slope,) = torch.autograd.grad(self.nets.critic.value(i, features, joint).sum(), probe)
        slope = centre_branches(slope * acting, agent)
        if rule.normalise_gradient:
            slope = slope / (slope.abs().mean() + 1e-12)
        return losses.actor_loss(action, slope, raw * acting, rule.penalty) + regulariser

    def _descend(self, loss: Tensor, modules: dict[str, nn.Module], lr: float | Tensor, rule: Rule) -> None:
        parameters = {name: own for name, module in modules.items() if (own := flat.trainable(module))}
        everything = [p for own in parameters.values() for p in own]
        grads = iter(torch.autograd.grad(loss, everything, materialize_grads=True))
        for name, own in parameters.items():
            grad = torch.cat([next(grads).reshape(-1) for _ in own])
            self.nets.weights[name].descend(grad, lr, rule.weight_decay, rule.gradient_clip)
