"""TD3's update in PyTorch: the readable reference, for any network on any device."""

import torch
from torch import Tensor

from erl.kernels.td3 import Rule
from erl.learners.actor_critic.eager import EagerEngine, Stages
from erl.learners.actor_critic.networks import TeamCritic
from erl.learners.td3 import losses
from erl.nets.heads import centre_branches, straight_through, to_action
from erl.nets.team import TeamNetwork
from erl.replay import Replay
from erl.replay.memory import Transitions


def _values(critic: TeamCritic, agent: int, features: Tensor, action: Tensor) -> Tensor:
    """[critics, B]."""
    return torch.stack([critic.twin(agent, twin, features, action).reshape(-1) for twin in range(critic.twins)])


class TorchEngine(EagerEngine):
    ramped = (*EagerEngine.ramped, "penalty")

    def stages(self, rule: Rule, step: int) -> Stages:
        return Stages(critics=True, actors=step % rule.actor_period == 0, targets=step % rule.target_period == 0)

    def update(self, replay: Replay, rule: Rule, draws: list[Tensor], stages: Stages) -> Tensor:
        nets, uniform, target_noise, actor_noise = self.nets, draws[0], draws[1].T, draws[2].T
        rows, weight = replay.draw(uniform, rule.own, rule.beta)
        batch = replay.transitions(rows, rule.n_step, rule.gamma)
        features = self.features(nets.team, replay, rows)
        error = weight.new_zeros(1, len(rows))
        if stages.critics:
            error = self._td_errors(replay, rule, batch, features, target_noise)
            loss = losses.critic_loss(error, weight, rule.huber)
            rates = {"critic": rule.critic_lr, "encoder": rule.encoder_lr}
            for name, grad in self.gradients(loss, critic=nets.critic, encoder=nets.team.encoders).items():
                nets.weights[name].descend(grad, rates[name], rule.weight_decay, rule.gradient_clip)
            error = error.detach()
            if replay.priorities is not None:
                replay.priorities.update(rows, error.abs().mean(dim=0), rule.alpha, rule.epsilon)
        if stages.actors:
            mask = replay.columns["mask"][rows]
            each = [self._actor_loss(i, rule, batch, features.detach(), mask, actor_noise) for i in self.agents]
            grad = self.gradients(torch.stack(each).sum(), actor=nets.team.actors)["actor"]
            nets.weights["actor"].descend(grad, self.actor_rates(rule), rule.weight_decay, rule.gradient_clip)
        if stages.targets:
            for weights in nets.weights.values():
                weights.follow(rule.tau)
        return error.square().mean()

    def _td_errors(self, replay: Replay, rule: Rule, batch: Transitions, features: Tensor, noise: Tensor) -> Tensor:
        """[agents * critics, B], zero where an agent is absent."""
        nets, errors = self.nets, []
        with torch.no_grad():
            later = self.features(nets.target_team, replay, batch.next_rows)
            mask = replay.columns["mask"][batch.next_rows]
            actions = [self._act(nets.target_team, i, later, mask, noise) for i in self.agents]
            next_action = torch.cat([a * batch.next_acting[:, i, None] for i, a in enumerate(actions)], dim=1)
        for i in self.agents:
            with torch.no_grad():
                next_q = _values(nets.target_critic, i, later, next_action)
                target = losses.td_target(batch.reward[:, i] * rule.reward_scale, batch.discount[:, i], next_q)
            errors.append((_values(nets.critic, i, features, batch.action) - target) * batch.acting[:, i])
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
        raw, regulariser = self.outputs(i, features, noise)
        action = to_action(raw, agent, mask[:, own], noise[:, own], pick=straight_through)

        probe = action.detach().requires_grad_()
        joint = torch.cat([batch.action[:, : own.start], probe, batch.action[:, own.stop :]], dim=1)
        (slope,) = torch.autograd.grad(self.nets.critic.twin(i, 0, features, joint).sum(), probe)
        slope = centre_branches(slope * acting, agent)
        if rule.normalise_gradient:
            slope = slope / (slope.abs().mean() + 1e-12)
        return losses.actor_loss(action, slope, raw * acting, rule.penalty) + regulariser
