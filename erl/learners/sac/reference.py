"""SAC's update in PyTorch: the readable reference, for any network on any device."""

from typing import NamedTuple

import torch
from torch import Tensor

from erl.kernels.sac import MOMENTUM, Rule
from erl.kernels.stochastic import DISCRETE
from erl.learners.actor_critic.eager import EagerEngine, Stages
from erl.learners.networks import clipped
from erl.learners.sac import losses
from erl.learners.sac.config import SACConfig
from erl.learners.sac.networks import NormedLayer, SoftNetworks
from erl.nets import flat
from erl.nets.heads import straight_through, to_action
from erl.replay import Replay
from erl.replay.memory import Transitions
from erl.specs import spans


class Drawn(NamedTuple):
    """One agent's draw from its policy."""

    action: Tensor  # [B, action]
    surplus: Tensor  # [B, 2]: entropy beyond its target, of the continuous values and of the choices
    logits: Tensor  # [B, options]
    master_loss: Tensor


class TorchEngine(EagerEngine):
    ramped = (*EagerEngine.ramped, "entropy", "temperature_lr", "averaging")
    nets: SoftNetworks

    def __init__(self, nets: SoftNetworks, config: SACConfig) -> None:
        super().__init__(nets)
        self._twins = range(config.critics)
        self._longest = max(config.n_step)
        self._horizons = torch.tensor(config.horizons(), device=nets.atoms.device)

    def stages(self, rule: Rule, step: int) -> Stages:
        return Stages(critics=True, actors=step % rule.actor_period == 0, targets=True)

    def update(self, replay: Replay, rule: Rule, draws: list[Tensor], stages: Stages) -> Tensor:
        uniform, target_noise, actor_noise = draws[0], draws[1].T, draws[2].T
        rows, weight = replay.draw(uniform, rule.own, rule.beta)
        batch = replay.transitions(rows, self._longest, rule.gamma, self._horizons)
        features = self.features(self.nets.team, replay, rows)
        error = weight.new_zeros(1, len(rows))
        if stages.critics:
            error = self._update_critics(replay, rule, batch, features, weight, target_noise)
            if replay.priorities is not None:
                replay.priorities.update(rows, error.abs().mean(dim=0), rule.alpha, rule.epsilon)
        if stages.actors:
            mask = replay.columns["mask"][rows]
            self._update_actors(rule, batch, features.detach(), mask, actor_noise, stages)
        return error.square().mean()

    def _draw(self, i: int, rule: Rule, features: Tensor, mask: Tensor, noise: Tensor) -> Drawn:
        """A squashed Gaussian for the continuous values, and Gumbel-softmax for each branch (Jang et al., 2017)."""
        agent, own = self.spec.agents[i], self.spec.action_columns[i]
        n = agent.continuous
        raw, master_loss = self.outputs(i, features, noise)
        spread = self.nets.deviations[self.blueprint.actor_of[i]](features[:, self.blueprint.feature_columns[i]])
        mask, noise = mask[:, own], noise[:, own]
        drawn, entropy = losses.gaussian_draw(raw[:, :n], spread[:, :n], noise[:, :n])
        noisy = torch.cat([drawn, raw[:, n:] + noise[:, n:]], dim=1)
        of_values = (entropy - rule.entropy).sum(dim=1)
        of_choices = torch.zeros_like(of_values)
        for branch in spans(agent.branches, n):
            of_choices = of_choices + losses.choice_surplus(raw[:, branch], mask[:, branch], rule.choice_entropy)
        action = to_action(noisy, agent, mask, pick=straight_through)
        return Drawn(action, torch.stack([of_values, of_choices], dim=1), raw[:, n:], master_loss)

    def _temperatures(self, i: int) -> Tensor:
        return self.nets.log_temperature.view(-1, 2)[i].exp()

    def _update_critics(
        self, replay: Replay, rule: Rule, batch: Transitions, features: Tensor, weight: Tensor, noise: Tensor
    ) -> Tensor:
        """Returns the gaps [agents * critics, B] between each critic's mean and its target's."""
        nets, size = self.nets, len(weight)
        with torch.no_grad():
            later = self.features(nets.team, replay, batch.next_rows)
            drawn = [self._draw(i, rule, later, replay.columns["mask"][batch.next_rows], noise) for i in self.agents]
            next_action = torch.cat([own.action * batch.next_acting[:, i, None] for i, own in enumerate(drawn)], dim=1)
        joint = torch.cat([features, later]), torch.cat([batch.action, next_action])  # both share their statistics
        loss, errors = weight.new_zeros(()), []
        for i in self.agents:
            bonus = batch.discount[:, i] * (drawn[i].surplus @ self._temperatures(i))
            reward = batch.reward[:, i] * rule.reward_scale + bonus
            target = losses.project(self._next_chance(i, rule, *joint), nets.atoms, reward, batch.discount[:, i])
            for twin in self._twins:
                statistics = nets.running[i, twin].clone()
                logits = nets.critic.twin(i, twin, *joint, statistics, True)[:size]
                nets.running[i, twin].lerp_(statistics, MOMENTUM)
                cross_entropy = -(target * logits.log_softmax(dim=1)).sum(dim=1)
                loss = loss + (cross_entropy * weight * batch.acting[:, i]).mean()
                errors.append((logits.detach().softmax(dim=1) - target) @ nets.atoms * batch.acting[:, i])

        grads = self.gradients(loss, critic=nets.critic, encoder=nets.team.encoders)
        each = grads["critic"].split([flat.size(critic) for critic in nets.critic.critics])
        grad = torch.cat([clipped(own, rule.gradient_clip) for own in each])
        nets.weights["critic"].descend(grad, rule.critic_lr, rule.weight_decay)
        if "encoder" in grads:
            nets.weights["encoder"].descend(grads["encoder"], rule.encoder_lr, rule.weight_decay, rule.gradient_clip)
        for layer in nets.critic.modules():
            if isinstance(layer, NormedLayer):
                layer.rescale()
        nets.weights["critic"].follow(rule.tau)
        return torch.stack(errors)

    @torch.no_grad()
    def _next_chance(self, i: int, rule: Rule, features: Tensor, action: Tensor) -> Tensor:
        """[B, atoms]: the target critics' distribution n steps on, which is the second half of the joint batch."""
        nets, unused = self.nets, self.nets.running[i, 0].clone()
        logits = torch.stack([nets.target_critic.twin(i, twin, features, action, unused, True) for twin in self._twins])
        chance = logits[:, len(features) // 2 :].softmax(dim=2)
        return (chance * losses.trust(chance @ nets.atoms, rule.pessimism)[..., None]).sum(dim=0)

    def _update_actors(
        self, rule: Rule, batch: Transitions, features: Tensor, mask: Tensor, noise: Tensor, stages: Stages
    ) -> None:
        """Each agent replaces its own action and leaves the others' as stored (Lowe et al., 2017)."""
        nets = self.nets
        loss, surpluses = features.new_zeros(()), []
        for i in self.agents:
            own, acting, temperatures = self.spec.action_columns[i], batch.acting[:, i], self._temperatures(i)
            drawn = self._draw(i, rule, features, mask, noise)
            action = torch.cat([batch.action[:, : own.start], drawn.action, batch.action[:, own.stop :]], dim=1)
            values = torch.stack([nets.running_value(i, twin, features, action) for twin in self._twins])
            value = (values * losses.trust(values, rule.actor_pessimism)).sum(dim=0)
            penalty = rule.penalty * temperatures[DISCRETE] * drawn.logits.square().sum(dim=1)
            loss = loss + ((penalty - value - drawn.surplus @ temperatures) * acting).mean() + drawn.master_loss
            surpluses.append((drawn.surplus.detach() * acting[:, None]).mean(dim=0))

        grads = self.gradients(loss, actor=nets.team.actors, deviation=nets.deviations)
        nets.weights["actor"].descend(grads["actor"], self.actor_rates(rule), rule.weight_decay, rule.gradient_clip)
        if stages.targets:  # else a member of the population is being improved
            nets.weights["deviation"].descend(grads["deviation"], rule.actor_lr, rule.weight_decay, rule.gradient_clip)
            nets.weights["temperature"].descend(torch.cat(surpluses), rule.temperature_lr, decay=0)
            nets.weights["actor"].follow(rule.averaging)
            nets.weights["encoder"].follow(rule.averaging)
