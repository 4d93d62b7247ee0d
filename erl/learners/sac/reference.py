"""Soft actor-critic (Haarnoja et al., 2018), with the categorical, batch-normalised critics of XQC."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from erl.learners.actor_critic import ActorCritic, Draws, gumbel, with_action
from erl.learners.built_in import BatchRows
from erl.learners.config import LearnerConfig
from erl.learners.engines import Stages
from erl.learners.experience import Experience, features_at
from erl.learners.learner import Metrics
from erl.learners.sac.config import SACConfig, SACSchedules
from erl.learners.sac.horizon import Horizon, grown_gamma
from erl.learners.sac.kernel.engine import CompiledSAC
from erl.learners.sac.kernel.state import LEAST_DECAY, RATE_STEP
from erl.learners.sac.networks import SACNetworks
from erl.learners.sac.return_scale import ReturnScale
from erl.nets import flat
from erl.nets.distributions import categorical_entropy, squashed_gaussian
from erl.nets.heads import one_hot_best
from erl.nets.team import LearnerActor
from erl.nets.weights import clipped, gradients
from erl.play import Deviations, Player, Sampling
from erl.replay import Replay
from erl.replay.memory import Transitions
from erl.specs import spans
from erl.state import Saved

_AVERAGED_PART = 0.05  # of the actor's updates so far: a young actor changes too fast for a longer average


def critic_weights(critics: int, pessimism: float) -> Tensor:
    """[critics, critics]. Where critic k is the lowest, column k gives it `pessimism`, and all share the rest."""
    return (1 - pessimism) / critics + pessimism * torch.eye(critics)


def project(probs: Tensor, atoms: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """Move each atom z to reward + discount z, and split its mass between the two nearest (Bellemare et al., 2017).

    probs: [B, atoms]; reward, discount: [B].
    """
    moved = torch.addcmul(reward[:, None], discount[:, None], atoms).clamp(atoms[0], atoms[-1])
    spacing = atoms[1] - atoms[0]
    nearness = (spacing - (moved[:, :, None] - atoms).abs_()).relu_()
    return torch.bmm(probs[:, None], nearness)[:, 0] / spacing


def joined(parts: list[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, which copies no single part. Each operation is a kernel on a GPU."""
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]


class PolicySample(NamedTuple):
    action: Tensor  # [B, action]
    excess_entropy: Tensor  # [B, 2]: beyond its target, of the continuous values and of the choices
    logits: Tensor  # [B, options]
    master_loss: Tensor | None


class CriticLoss(NamedTuple):
    """One agent's."""

    loss: Tensor
    errors: Tensor  # [critics, B]: TD errors
    statistics: list[Tensor]  # batch norm's, of each hidden layer: [critics, 2, width]
    mean_target: Tensor


class SAC(ActorCritic[SACSchedules]):
    config_class = SACConfig
    config: SACConfig
    nets: SACNetworks
    returns: Saved[ReturnScale]
    horizon: Saved[Horizon]
    steps: Saved[int]

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, **options)
        self.returns = ReturnScale(self.config.gamma)
        self.horizon = Horizon()
        self.reconfigure(self.config)
        self.steps = 0
        """Its own, as of its latest update."""

    def build_networks(self, seed: int) -> SACNetworks:
        return SACNetworks(self.network, self.config, seed)

    def compiled(self) -> CompiledSAC:
        return CompiledSAC(self.nets, self.config, self.current_teacher)

    def begin(self) -> None:
        """Critics that a callback has looked at during the warm-up were not yet of the settled number."""
        for provisional in "nets", "engine":
            vars(self).pop(provisional, None)

    def reconfigure(self, config: LearnerConfig) -> None:
        assert isinstance(config, SACConfig)
        super().reconfigure(config)
        self._n_steps = torch.tensor(config.n_steps(), device=self.device)
        self._target_weights = critic_weights(config.critics, config.pessimism).to(self.device)
        self._actor_weights = critic_weights(config.critics, config.actor_pessimism).to(self.device)

    def update(self, replay: Experience, count: int) -> Metrics:
        if self.returns.centre != self.rewards.centre:
            self.returns = ReturnScale(self.config.gamma, self.rewards.centre)
        self.steps = replay.steps
        self.returns.gamma = self._scheduled_gamma
        self.reward_scale = self.returns.follow(replay.memory)
        self.horizon.follow(replay.memory, replay.steps)
        loss = self.train(replay.memory, count, replay.steps)
        self.nets.soap.refresh_if_due(count)
        return {"critic_loss": loss}

    @property
    def gamma(self) -> float:
        long_gamma = self.config.long_gamma if self.rewards.is_continuing else 0.0
        return self.horizon.gamma(self._scheduled_gamma, long_gamma, self.steps)

    @property
    def _scheduled_gamma(self) -> float:
        """Rewards are scaled for this one. Beyond it, the reward rate keeps the values small."""
        gamma, span = self.config.gamma, self.config.horizon_steps
        return grown_gamma(gamma, self.steps / span) if span else gamma

    def explorers(self) -> tuple[Player, ...]:
        players, hidden = self.network.players(), self.config.deviation_hidden
        if self.config.explore == "noise":
            return players
        deviations = (Deviations(self.nets.deviations_of(side), hidden) for side in range(len(players)))
        return tuple(player._replace(deviations=own) for player, own in zip(players, deviations, strict=True))

    def schedules(self, replay: Replay, steps: int) -> SACSchedules:
        config = self.config
        span = min(_AVERAGED_PART * steps * config.updates_per_step / config.actor_period, config.averaging)
        return SACSchedules(
            **vars(self.actor_critic_schedules(replay, steps)),
            temperature_lr=config.temperature_lr * (steps >= self.actor_rests_until),
            entropy=config.entropy.at(steps),
            averaging=1 / max(span, 1),
            imitation=self.imitation(steps),
            rate_gain=config.rate_gain * (self.rewards.is_continuing and self.gamma < 1),
        )

    def draw(self, replay: Replay, updates: int, rng: np.random.Generator) -> Draws:
        uniform = rng.random((updates, self.draws_per_batch))
        if self.config.recent_steps:
            recent = replay.among_latest(uniform, self.config.recent_steps)
            uniform = np.where(self.config.recent_rows(self.draws_per_batch), recent, uniform)
        noise = rng.standard_normal((2, updates, self.actors.noise_width, self.config.batch_size), np.float32)
        for choice in [*self.spec.branch_columns, slice(self.spec.action, None)]:
            noise[:, :, choice] = gumbel(rng, noise[:, :, choice].shape)
        return Draws(uniform, target_noise=noise[0], actor_noise=noise[1])

    def stages(self, number: int) -> Stages:
        return Stages(actors=number % self.config.actor_period == 0)

    def step(self, replay: Replay, now: SACSchedules, inputs: list[Tensor], stages: Stages) -> Tensor:
        """Returns the mean squared TD error."""
        uniform, target_noise, actor_noise = inputs[0], inputs[1].T, inputs[2].T
        drawn = rows, weight, context = self.batch_rows(replay, uniform, now.beta, max(self.config.n_step))
        batch = replay.transitions(rows, max(self.config.n_step), now.gamma, self._n_steps, now.reward_centre)
        features = features_at(self.network, replay, rows, context)
        if not stages.critics:  # a member of the population is being improved
            self.update_actors(replay, now, batch, drawn, features.detach(), actor_noise, is_learner=False)
            return weight.new_zeros(())
        critics = self.critic_losses(replay, now, batch, features, drawn, target_noise)
        if stages.actors:  # before the critics move, so that the two gradients can be taken at the same time
            self.update_actors(replay, now, batch, drawn, features.detach(), actor_noise, is_learner=True)
        self.update_critics(now, critics)
        errors = joined([own.errors for own in critics])
        if replay.priorities is not None:
            replay.prioritize(rows, errors.abs().mean(dim=0))
        return errors.square().mean()

    def sample(self, i: int, now: SACSchedules, features: Tensor, mask: Tensor, noise: Tensor) -> PolicySample:
        """Agent i's: a squashed Gaussian for continuous values, and a softmax for choices."""
        agent, columns = self.spec.agents[i], self.spec.action_columns[i]
        n = agent.continuous
        raw, master_loss = self.actors.outputs(i, features, noise)
        mask, noise = mask[:, columns], noise[:, columns]
        of_values = of_choices = raw.new_zeros(len(raw))
        parts = []
        if n:
            spread = self.nets.deviations[self.blueprint.actor_of[i]](features[:, self.blueprint.feature_columns[i]])
            values, entropies = squashed_gaussian(raw[:, :n], spread[:, :n], noise[:, :n])
            parts.append(values.tanh())
            of_values = (entropies - now.entropy).sum(dim=1)
        for branch in spans(agent.branches, n):
            logits, allowed = raw[:, branch], mask[:, branch]
            parts.append(one_hot_best((logits.detach() + noise[:, branch]).masked_fill(~allowed, -1e30)))
            most = allowed.sum(dim=1).clamp(min=1).log()
            of_choices = of_choices + categorical_entropy(logits, allowed).sub(most, alpha=self.config.choice_entropy)
        return PolicySample(joined(parts, dim=1), torch.stack([of_values, of_choices], dim=1), raw[:, n:], master_loss)

    def temperatures(self, i: int) -> Tensor:
        return self.nets.log_temperature.view(-1, 2)[i].exp()

    def means(self, probs: Tensor) -> Tensor:
        """[critics, B], of distributions [critics, B, atoms]."""
        return probs.flatten(0, 1).mv(self.nets.atoms).view(probs.shape[:2])

    def q_values(self, i: int, features: Tensor, action: Tensor) -> Tensor:
        """[critics, B]: the means of their distributions, on the running statistics."""
        logits = self.nets.critics[i].in_evaluation(features, action, self.nets.running[i])
        return self.means(logits.softmax(dim=2))

    def q_value(self, i: int, features: Tensor, action: Tensor) -> Tensor:
        return self.q_values(i, features, action)[0]

    def value(self, i: int, features: Tensor, action: Tensor) -> Tensor:
        """[B]: what the actor climbs."""
        values = self.q_values(i, features, action)
        return (values * self._actor_weights[:, values.argmin(dim=0)]).sum(dim=0)

    @torch.no_grad()
    def option_values(self, i: int, features: Tensor, action: Tensor, branch: slice) -> Tensor:
        """[B, options]: the value of the team's action with each of a branch's options in turn."""
        count = branch.stop - branch.start
        actions = action.repeat(count, 1, 1)
        actions[:, :, branch] = torch.eye(count, device=self.device)[:, None]
        return self.value(i, features.repeat(count, 1), actions.flatten(0, 1)).view(count, -1).T

    @torch.no_grad()
    def target_probs(self, i: int, features: Tensor, action: Tensor) -> Tensor:
        """[B, atoms]: the target critics' distribution for the later half of 2B rows. The first half is the stored one.

        Like the critics, they take batch norm's statistics from the stored rows. A batch's luck then moves the
        value and its target alike, and doesn't drown the small differences between actions.
        """
        probs = self.nets.target_critics[i].beside(features, action, self.config.shards).softmax(dim=2)
        return (probs * self._target_weights[:, self.means(probs).argmin(dim=0), None]).sum(dim=0)

    def critic_losses(
        self, replay: Replay, now: SACSchedules, batch: Transitions, features: Tensor, drawn: BatchRows, noise: Tensor
    ) -> list[CriticLoss]:
        """Each agent's cross-entropy to the soft Bellman target."""
        nets, weight, losses = self.nets, drawn.weight, []
        with torch.no_grad():
            later = features_at(nets.team, replay, batch.next_rows, drawn.context)
            mask = replay.columns["mask"][batch.next_rows]
            samples = [self.sample(i, now, later, mask, noise) for i in self.agents]
            next_action = joined([samples[i].action * batch.next_acting[:, i, None] for i in self.agents], dim=1)
            both = torch.cat([features, later]), torch.cat([batch.action, next_action])
        offsets = self.value_offsets(now.gamma)
        rewards = (batch.reward - offsets).addcmul(batch.discount, offsets) * now.reward_scale
        for i in self.agents:
            discount, acting = batch.discount[:, i], batch.acting[:, i]
            reward = rewards[:, i].addcmul(discount, samples[i].excess_entropy @ self.temperatures(i))
            target = project(self.target_probs(i, *both), nets.atoms, reward, discount)
            log_probs, statistics = nets.critics[i].in_training(features, batch.action, self.config.shards)
            loss = (log_probs * (target * (weight * acting / -len(weight))[:, None])).sum()
            means = target @ nets.atoms * acting
            errors = (self.means(log_probs.detach().exp()) - means) * acting
            losses.append(CriticLoss(loss, errors, statistics, means.sum() / acting.sum().clamp(min=1)))
        return losses

    def value_offsets(self, gamma: float | Tensor) -> Tensor:
        """[agents]: the reward rate's sum over all time, which the critics leave out (Naik et al., 2024)."""
        return self.nets.reward_rate / torch.as_tensor(1 - gamma).clamp(min=LEAST_DECAY)

    def in_env_units(self, value: Any, agents: Sequence[int] = (0,)) -> Any:
        return super().in_env_units(value, agents) + float(self.value_offsets(self.gamma)[list(agents)].sum())

    def update_critics(self, now: SACSchedules, critics: list[CriticLoss]) -> None:
        nets, config = self.nets, self.config
        encoders = flat.trainable(nets.team.encoders)
        trained = [*(parameter for twins in nets.critics for parameter in twins.parameters), *encoders]
        grads = iter(torch.autograd.grad([own.loss for own in critics], trained, materialize_grads=True))
        of_agents = [torch.cat([next(grads).flatten(1) for _ in twins.parameters], dim=1) for twins in nets.critics]
        grad = joined([clipped(of_twins, config.gradient_clip).flatten() for of_twins in of_agents])
        nets.soap.descend(grad, now.critic_lr, config.weight_decay)
        if encoders:
            grad = torch.cat([part.flatten() for part in grads])
            nets.weights["encoder"].descend(grad, now.encoder_lr, config.weight_decay, config.gradient_clip)
        for i, own in enumerate(critics):
            nets.critics[i].rescale()
            for k, statistics in enumerate(own.statistics):
                nets.running[i, :, k, :, : statistics.shape[2]].lerp_(statistics, config.tau)
            nets.reward_rate[i].lerp_(now.rate_gain * own.mean_target / now.reward_scale, RATE_STEP)
        nets.weights["critic"].follow(config.tau)

    def actor_loss(self, i: int, sample: PolicySample, batch: Transitions, features: Tensor, mask: Tensor) -> Tensor:
        """Agent i's -(Q + temperature * entropy). A choice follows the values of all its options."""
        agent, columns, temperatures = self.spec.agents[i], self.spec.action_columns[i], self.temperatures(i)
        action = with_action(batch.action, columns, sample.action)
        gain = sample.excess_entropy @ temperatures
        if agent.continuous:
            gain = gain + self.value(i, features, action)
        branches = spans(agent.branches, columns.start + agent.continuous)
        for own, branch in zip(spans(agent.branches), branches, strict=True):
            logits = sample.logits[:, own]
            probs = logits.masked_fill(~mask[:, branch], -1e30).softmax(dim=1)
            penalty = self.config.logit_penalty * temperatures[1] * logits.square()
            gain = gain + (probs * self.option_values(i, features, action, branch) - penalty).sum(dim=1)
        loss = gain @ (batch.acting[:, i] / -len(gain))
        return loss if sample.master_loss is None else loss + sample.master_loss

    def update_actors(
        self,
        replay: Replay,
        now: SACSchedules,
        batch: Transitions,
        drawn: BatchRows,
        features: Tensor,
        noise: Tensor,
        is_learner: bool,
    ) -> None:
        weights, decay, clip = self.nets.weights, self.config.weight_decay, self.config.gradient_clip
        mask = replay.columns["mask"][drawn.rows]
        samples = [self.sample(i, now, features, mask, noise) for i in self.agents]
        loss = reduce(torch.add, (self.actor_loss(i, samples[i], batch, features, mask) for i in self.agents))
        if self.teacher is not None:
            loss = loss + now.imitation * self.teacher.loss(features, replay, drawn.rows, drawn.context)
        has_deviations = is_learner and any(agent.continuous for agent in self.spec.agents)
        grads = gradients(loss, actor=self.network.actors, deviation=self.nets.deviations if has_deviations else None)
        weights["actor"].descend(grads["actor"], self.actors.learning_rates(now), decay, clip)
        if has_deviations:
            weights["deviation"].descend(grads["deviation"], now.actor_lr, decay, clip)
        if is_learner:
            excess = [(samples[i].excess_entropy.detach() * batch.acting[:, i, None]).mean(dim=0) for i in self.agents]
            weights["temperature"].descend(joined(excess), now.temperature_lr, decay=0)
            weights["actor"].follow(now.averaging)
            weights["encoder"].follow(now.averaging)

    @torch.no_grad()
    def measure(self, replay: Experience) -> Metrics:
        """They are the first agent's."""
        batch, features, mask, noise = self.probe(replay.memory)
        now, agent, acting = self.schedules(replay.memory, replay.steps), self.spec.agents[0], batch.acting[:, 0]
        sample = self.sample(0, now, features, mask, noise)
        most = sum(mask[:, own].sum(dim=1).clamp(min=1).log() for own in spans(agent.branches, agent.continuous))
        entropy = sample.excess_entropy.sum(dim=1) + now.entropy * agent.continuous + self.config.choice_entropy * most
        return {
            "actor_loss": float(self.actor_loss(0, sample, batch, features, mask)),
            "q_value": self.in_env_units(float(self.q_value(0, features, batch.action)[acting].mean())),
            "gamma": self.gamma,
            "entropy": float(entropy[acting].mean()),
            "temperature": float(self.temperatures(0)[0 if self.spec.agents[0].continuous else 1]),
        }

    def learned_sampling(self) -> Sampling | None:
        """The softmax of its logits. A continuous action's deviation comes from a network that isn't saved."""
        is_continuous = any(agent.continuous for agent in self.spec.agents)
        return None if is_continuous else Sampling(np.ones(self.spec.action, np.float32))
