"""DDPG (Lillicrap et al., 2016) with TD3's additions as settings (Fujimoto et al., 2018), and MADDPG for teams."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from erl.learners.actor_critic import ActorCritic, Draws, gumbel, with_action
from erl.learners.engines import Stages
from erl.learners.experience import Experience, RowRuns, features_at
from erl.learners.learner import Metrics, RewardScale
from erl.learners.td3.config import TD3Config, TD3Schedules
from erl.learners.td3.critics import TeamCritic, add_critics
from erl.learners.td3.engine import CompiledTD3
from erl.nets.actors import mlp
from erl.nets.factories import build_module, check_output, unit_box
from erl.nets.heads import centre_branches, straight_through, to_action
from erl.nets.team import LearnerActor, TeamNetwork
from erl.nets.weights import Networks, gradients
from erl.play import Normaliser, Player
from erl.replay import Replay
from erl.replay.memory import Transitions
from erl.state import Saved

_CHECK_PERIOD, _CHECKED_STEPS = 5, 32  # how often, in bursts, and on how many steps a divergence is looked for


class QNetwork(nn.Module):
    def __init__(self, inputs: int, config: TD3Config) -> None:
        super().__init__()
        self.layers = mlp([inputs, *config.critic_hidden, 1], config.critic_activation, config.critic_layer_norm)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.layers(torch.cat([features, action], dim=1))


def build_critic(config: TD3Config, features: int, action: int) -> nn.Module:
    if config.critic_factory is None:
        return QNetwork(features + action, config)
    spaces = unit_box(features, float("inf")), unit_box(action)
    module = build_module("learner.critic_factory", config.critic_factory, *spaces)
    check_output("learner.critic_factory", module, [(features,), (action,)], [(), (1,)])
    return module


class TD3Networks(Networks):
    def __init__(self, team: TeamNetwork, config: TD3Config, seed: int) -> None:
        super().__init__(team)
        views, build = config.critic_views(team.blueprint), partial(build_critic, config)
        self.critic, self.target_critic = add_critics(self, views, config.critics, build, seed)


def q_values(critic: TeamCritic, agent: int, features: Tensor, action: Tensor) -> Tensor:
    """[critics, B]."""
    return torch.stack([critic.twin(agent, twin, features, action).reshape(-1) for twin in range(critic.twins)])


def td_target(reward: Tensor, discount: Tensor, next_q: Tensor) -> Tensor:
    """The clipped double-Q target. reward, discount: [B]; next_q: [critics, B]. The discount is 0 at a termination."""
    return reward + discount * next_q.amin(dim=0)


def critic_loss(error: Tensor, weight: Tensor, huber: float) -> Tensor:
    """Half the squared error, linear beyond `huber` unless that is 0. error: [critics, B]; weight: [B]."""
    if huber:
        losses = nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=huber)
    else:
        losses = 0.5 * error.square()
    return (losses * weight).mean(dim=1).sum()


class TD3(ActorCritic[TD3Schedules]):
    config_class = TD3Config
    config: TD3Config
    nets: TD3Networks
    exploded: Saved[bool]

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, **options)
        self.nets = self.build_networks(seed)  # now, so that a wrong `critic_factory` is refused before any step
        self.exploded = False

    def build_networks(self, seed: int) -> TD3Networks:
        return TD3Networks(self.network, self.config, seed)

    def compiled(self) -> CompiledTD3:
        return CompiledTD3(self.nets, self.config)

    def update(self, replay: Experience, count: int) -> Metrics:
        loss = self.train(replay.memory, count, replay.steps)
        if self.bursts % _CHECK_PERIOD == 0:
            self.exploded |= self._is_beyond_any_return(replay.memory, error=math.sqrt(loss))
        return {"critic_loss": loss}

    def schedules(self, replay: Replay, steps: int) -> TD3Schedules:
        return TD3Schedules(**vars(self.actor_critic_schedules(replay, steps)), penalty=self.config.penalty.at(steps))

    def draw(self, replay: Replay, updates: int, rng: np.random.Generator) -> Draws:
        config, spec, size = self.config, self.spec, self.config.batch_size
        uniform = rng.random((updates, self.draws_per_batch))
        target_noise = rng.standard_normal((updates, spec.action, size), np.float32)
        target_noise *= config.target_noise
        np.clip(target_noise, -config.target_noise_clip, config.target_noise_clip, out=target_noise)
        actor_noise = np.zeros((updates, self.actors.noise_width, size), np.float32)
        for branch in spec.branch_columns:
            target_noise[:, branch] = config.target_noise * gumbel(rng, target_noise[:, branch].shape)
        for choice in [*spec.branch_columns, slice(spec.action, None)]:
            actor_noise[:, choice] = gumbel(rng, actor_noise[:, choice].shape)
        return Draws(uniform, target_noise, actor_noise)

    def stages(self, number: int) -> Stages:
        config = self.config
        return Stages(
            critics=True, actors=number % config.actor_period == 0, targets=number % config.target_period == 0
        )

    def step(self, replay: Replay, now: TD3Schedules, inputs: list[Tensor], stages: Stages) -> Tensor:
        """Returns the mean squared TD error."""
        nets, config = self.nets, self.config
        uniform, target_noise, actor_noise = inputs[0], inputs[1].T, inputs[2].T
        rows, weight, context = self.batch_rows(replay, uniform, now.beta, config.n_step)
        batch = replay.transitions(rows, config.n_step, now.gamma)
        features = features_at(nets.team, replay, rows, context)
        error = weight.new_zeros(1, len(rows))
        if stages.critics:
            error = self.td_errors(replay, now, batch, features, context, target_noise)
            grads = gradients(critic_loss(error, weight, config.huber), critic=nets.critic, encoder=nets.team.encoders)
            for name, grad in grads.items():
                lr = now.critic_lr if name == "critic" else now.encoder_lr
                nets.weights[name].descend(grad, lr, config.weight_decay, config.gradient_clip)
            error = error.detach()
            replay.prioritize(rows, error.abs().mean(dim=0))
        if stages.actors:
            mask = replay.columns["mask"][rows]
            losses = [self.actor_loss(i, now, batch, features.detach(), mask, actor_noise) for i in self.agents]
            grad = gradients(torch.stack(losses).sum(), actor=nets.team.actors)["actor"]
            rates = self.actors.learning_rates(now)
            nets.weights["actor"].descend(grad, rates, config.weight_decay, config.gradient_clip)
        if stages.targets:
            for weights in nets.weights.values():
                weights.follow(config.tau)
        return error.square().mean()

    def td_errors(
        self,
        replay: Replay,
        now: TD3Schedules,
        batch: Transitions,
        features: Tensor,
        context: RowRuns | None,
        noise: Tensor,
    ) -> Tensor:
        """[agents * critics, B], zero where an agent is absent."""
        nets, errors = self.nets, []
        with torch.no_grad():
            later = features_at(nets.target_team, replay, batch.next_rows, context)
            mask = replay.columns["mask"][batch.next_rows]
            actions = [self.target_action(i, later, mask, noise) * batch.next_acting[:, i, None] for i in self.agents]
            next_q = [q_values(nets.target_critic, i, later, torch.cat(actions, dim=1)) for i in self.agents]
        for i in self.agents:
            target = td_target(batch.reward[:, i] * now.reward_scale, batch.discount[:, i], next_q[i])
            errors.append((q_values(nets.critic, i, features, batch.action) - target) * batch.acting[:, i])
        return torch.cat(errors)

    def target_action(self, i: int, features: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        """With the smoothing noise."""
        columns = self.spec.action_columns[i]
        raw = self.nets.target_team.actor(i)(features[:, self.blueprint.feature_columns[i]])
        return to_action(raw, self.spec.agents[i], mask[:, columns], noise[:, columns])

    def actor_loss(
        self, i: int, now: TD3Schedules, batch: Transitions, features: Tensor, mask: Tensor, noise: Tensor
    ) -> Tensor:
        """The deterministic policy gradient, with a penalty against saturation. dQ/da is a constant in it."""
        agent, columns, acting = self.spec.agents[i], self.spec.action_columns[i], batch.acting[:, i, None]
        raw, master_loss = self.actors.outputs(i, features, noise)
        action = to_action(raw, agent, mask[:, columns], noise[:, columns], pick=straight_through)

        probe = action.detach().requires_grad_()
        value = self.q_value(i, features, with_action(batch.action, columns, probe))
        (slope,) = torch.autograd.grad(value.sum(), probe)
        slope = centre_branches(slope * acting, agent)
        if self.config.normalise_gradient:
            slope = slope / (slope.abs().mean() + 1e-12)
        loss = (now.penalty * (raw * acting).square() - slope * action).sum(dim=1).mean()
        return loss if master_loss is None else loss + master_loss

    def q_value(self, i: int, features: Tensor, action: Tensor) -> Tensor:
        return self.nets.critic.twin(i, 0, features, action).reshape(-1)

    @torch.no_grad()
    def measure(self, replay: Experience) -> Metrics:
        """Of the first agent. The actor's loss is the usual one: minus the value of its own action."""
        batch, features, mask, noise = self.probe(replay.memory)
        columns, acting = self.spec.action_columns[0], batch.acting[:, 0]
        action = to_action(self.actors.outputs(0, features, noise)[0], self.spec.agents[0], mask[:, columns])
        value = self.q_value(0, features, with_action(batch.action, columns, action))
        q_value = self.q_value(0, features, batch.action)
        return {
            "actor_loss": -float(value[acting].mean()),
            "q_value": float(q_value[acting].mean()) / self.reward_scale,
        }

    def rescale(self, normaliser: Normaliser, rewards: RewardScale) -> None:
        super().rescale(normaliser, rewards)
        if self.config.normalise_rewards:
            self.reward_scale = rewards.scale

    @torch.no_grad()
    def _is_beyond_any_return(self, replay: Replay, error: float) -> bool:
        """No true value exceeds the largest reward over 1 - gamma. Are the critics' values or errors far past that?"""
        largest_reward = float(replay.columns["reward"][: replay.next_id].abs().max()) * self.reward_scale
        bound = max(largest_reward, 1) / max(1 - self.config.gamma, 1e-6)
        rows = replay.draw_uniformly(torch.arange(_CHECKED_STEPS, device=self.device) / _CHECKED_STEPS)
        features, action = features_at(self.network, replay, rows), replay.columns["action"][rows]
        values = torch.stack([self.q_value(i, features, action) for i in self.agents])
        return error > 2 * bound or float(values.abs().max()) > 10 * bound

    @property
    def diverged(self) -> bool:
        return self.exploded or super().diverged

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        super().restart(players, attempt, rest_until)
        self.exploded = False
