"""Soft actor-critic (Haarnoja et al., 2018), with the categorical, batch-normalised critics of XQC."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from erl.learners.actor_critic import ActorCritic, Draws, gumbel, with_action
from erl.learners.config import LearnerConfig
from erl.learners.engines import Stages
from erl.learners.experience import Experience, features_at
from erl.learners.learner import Metrics
from erl.learners.sac.config import SACConfig, SACSchedules
from erl.learners.sac.horizon import Horizon
from erl.learners.sac.kernel.engine import CompiledSAC
from erl.learners.sac.kernel.state import LEAST_DECAY, RATE_STEP
from erl.learners.sac.networks import SACNetworks
from erl.nets import flat
from erl.nets.critics import NormedLayer
from erl.nets.distributions import categorical_entropy, squashed_gaussian
from erl.nets.heads import to_action
from erl.nets.team import LearnerActor
from erl.nets.weights import clipped, gradients
from erl.play import Deviations, Player, Sampling
from erl.replay import Replay
from erl.replay.memory import Transitions
from erl.replay.return_scale import ReturnScale
from erl.specs import spans
from erl.state import Saved

_AVERAGED_PART = 0.05  # of the actor's updates so far: a young actor changes too fast for a longer average


def critic_weights(means: Tensor, pessimism: float) -> Tensor:
    """[critics, B], for those means: the lowest gets `pessimism`, and all share the rest."""
    critics = torch.arange(len(means), device=means.device)
    return (1 - pessimism) / len(means) + pessimism * (means.argmin(dim=0) == critics[:, None])


def project(probs: Tensor, atoms: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """Move each atom z to reward + discount z, and split its mass between the two nearest (Bellemare et al., 2017).

    probs: [B, atoms]; reward, discount: [B].
    """
    moved = (reward[:, None] + discount[:, None] * atoms).clamp(atoms[0], atoms[-1])
    nearness = 1 - (moved[:, :, None] - atoms).abs() / (atoms[1] - atoms[0])
    return (probs[:, :, None] * nearness.clamp(min=0)).sum(dim=1)


class PolicySample(NamedTuple):
    action: Tensor  # [B, action]
    entropy: Tensor  # [B]
    excess_entropy: Tensor  # [B, 2]: beyond its target, of the continuous values and of the choices
    logits: Tensor  # [B, options]
    master_loss: Tensor


class CriticLoss(NamedTuple):
    loss: Tensor
    errors: Tensor  # [agents * critics, B]: TD errors
    statistics: Tensor  # [agents, critics, hidden layers, 2, shards, width]: batch norm's
    mean_targets: Tensor  # [agents]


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
        self._n_steps = torch.tensor(self.config.n_steps(), device=self.device)
        self.steps = 0
        """Its own, as of its latest update."""

    def build_networks(self, seed: int) -> SACNetworks:
        return SACNetworks(self.network, self.config, seed)

    def compiled(self) -> CompiledSAC:
        return CompiledSAC(self.nets, self.config, self.teacher_genome)

    def begin(self) -> None:
        """Critics that a callback has looked at during the warm-up were not yet of the settled number."""
        for provisional in "nets", "engine":
            vars(self).pop(provisional, None)

    def reconfigure(self, config: LearnerConfig) -> None:
        assert isinstance(config, SACConfig)
        super().reconfigure(config)
        self._n_steps = torch.tensor(config.n_steps(), device=self.device)

    def update(self, replay: Experience, count: int) -> Metrics:
        if self.returns.centre != self.rewards.centre:
            self.returns = ReturnScale(self.config.gamma, self.rewards.centre)
        self.returns.gamma = self.config.gamma
        self.reward_scale = self.returns.follow(replay.memory)
        self.steps = replay.steps
        self.horizon.follow(replay.memory, replay.steps)
        loss = self.train(replay.memory, count, replay.steps)
        self.nets.soap.refresh_if_due(count)
        return {"critic_loss": loss}

    @property
    def gamma(self) -> float:
        long_gamma = self.config.long_gamma if self.rewards.is_continuing else 0.0
        return self.horizon.gamma(self.config.gamma, long_gamma, self.steps)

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
        uniform = rng.random((updates, self.config.batch_size))
        if self.config.recent_steps:
            uniform = np.where(
                self.config.recent_rows(), replay.among_latest(uniform, self.config.recent_steps), uniform
            )
        noise = rng.standard_normal((2, updates, self.actors.noise_width, self.config.batch_size), np.float32)
        for choice in [*self.spec.branch_columns, slice(self.spec.action, None)]:
            noise[:, :, choice] = gumbel(rng, noise[:, :, choice].shape)
        return Draws(uniform, target_noise=noise[0], actor_noise=noise[1])

    def stages(self, number: int) -> Stages:
        return Stages(actors=number % self.config.actor_period == 0)

    def step(self, replay: Replay, now: SACSchedules, inputs: list[Tensor], stages: Stages) -> Tensor:
        """Returns the mean squared TD error."""
        uniform, target_noise, actor_noise = inputs[0], inputs[1].T, inputs[2].T
        rows, weight = replay.draw(uniform, replay.own_rows(len(uniform)), now.beta)
        batch = replay.transitions(rows, max(self.config.n_step), now.gamma, self._n_steps, now.reward_centre)
        features = features_at(self.network, replay, rows)
        if not stages.critics:  # a member of the population is being improved
            self.update_actors(replay, now, batch, rows, features.detach(), actor_noise, is_learner=False)
            return weight.new_zeros(())
        critics = self.critic_loss(replay, now, batch, features, weight, target_noise)
        if stages.actors:  # before the critics move, so that the two gradients can be taken at the same time
            self.update_actors(replay, now, batch, rows, features.detach(), actor_noise, is_learner=True)
        self.update_critics(now, critics)
        replay.prioritize(rows, critics.errors.abs().mean(dim=0))
        return critics.errors.square().mean()

    def sample(self, i: int, now: SACSchedules, features: Tensor, mask: Tensor, noise: Tensor) -> PolicySample:
        """Agent i's: a squashed Gaussian for continuous values, and a softmax for choices."""
        agent, columns = self.spec.agents[i], self.spec.action_columns[i]
        n = agent.continuous
        raw, master_loss = self.actors.outputs(i, features, noise)
        spread = self.nets.deviations[self.blueprint.actor_of[i]](features[:, self.blueprint.feature_columns[i]])
        mask, noise = mask[:, columns], noise[:, columns]
        values, entropies = squashed_gaussian(raw[:, :n], spread[:, :n], noise[:, :n])
        noisy = torch.cat([values, raw[:, n:] + noise[:, n:]], dim=1)
        entropy, of_values = entropies.detach().sum(dim=1), (entropies - now.entropy).sum(dim=1)
        of_choices = torch.zeros_like(of_values)
        for branch in spans(agent.branches, n):
            of_branch = categorical_entropy(raw[:, branch], mask[:, branch])
            target_entropy = self.config.choice_entropy * mask[:, branch].sum(dim=1).clamp(min=1).log()
            entropy, of_choices = entropy + of_branch.detach(), of_choices + (of_branch - target_entropy)
        action = to_action(noisy, agent, mask)
        return PolicySample(action, entropy, torch.stack([of_values, of_choices], dim=1), raw[:, n:], master_loss)

    def temperatures(self, i: int) -> Tensor:
        return self.nets.log_temperature.view(-1, 2)[i].exp()

    def q_value(self, i: int, features: Tensor, action: Tensor, twin: int = 0) -> Tensor:
        """[B]: the mean of a critic's distribution, on its running statistics."""
        logits = self.nets.critic.twin(i, twin, features, action, self.nets.running[i, twin, :, :, None], False)
        return logits.softmax(dim=1) @ self.nets.atoms

    def value(self, i: int, features: Tensor, action: Tensor) -> Tensor:
        """[B]: what the actor climbs."""
        values = torch.stack([self.q_value(i, features, action, twin) for twin in range(self.config.critics)])
        return (values * critic_weights(values, self.config.actor_pessimism)).sum(dim=0)

    @torch.no_grad()
    def option_values(self, i: int, features: Tensor, action: Tensor, branch: slice) -> Tensor:
        """[B, options]: the value of the team's action with each of a branch's options in turn."""
        options = torch.eye(branch.stop - branch.start, device=self.device)[:, None].expand(-1, len(action), -1)
        values = [self.value(i, features, with_action(action, branch, option)) for option in options]
        return torch.stack(values, dim=1)

    def room_for_statistics(self) -> Tensor:
        """Like the running statistics, with a row for each shard."""
        return self.nets.running[..., None, :].repeat_interleave(self.config.shards, dim=-2)

    @torch.no_grad()
    def target_probs(self, i: int, stored: tuple[Tensor, Tensor], later: tuple[Tensor, Tensor]) -> Tensor:
        """[B, atoms]: the target critics' distribution for the `later` features and actions.

        Like the critics, they take batch norm's statistics from the `stored` ones. A batch's luck then moves the
        value and its target alike, and doesn't drown the small differences between actions.
        """
        critic, logits = self.nets.target_critic, []
        for twin, statistics in enumerate(self.room_for_statistics()[i]):
            critic.twin(i, twin, *stored, statistics, True)
            logits.append(critic.twin(i, twin, *later, statistics, False))
        probs = torch.stack(logits).softmax(dim=2)
        return (probs * critic_weights(probs @ self.nets.atoms, self.config.pessimism)[..., None]).sum(dim=0)

    def critic_loss(
        self, replay: Replay, now: SACSchedules, batch: Transitions, features: Tensor, weight: Tensor, noise: Tensor
    ) -> CriticLoss:
        """The cross-entropy to the soft Bellman target."""
        nets = self.nets
        with torch.no_grad():
            later, mask = features_at(nets.team, replay, batch.next_rows), replay.columns["mask"][batch.next_rows]
            samples = [self.sample(i, now, later, mask, noise) for i in self.agents]
            next_action = torch.cat([samples[i].action * batch.next_acting[:, i, None] for i in self.agents], dim=1)
        loss, errors, statistics, mean_targets = weight.new_zeros(()), [], self.room_for_statistics(), []
        offsets = self.value_offsets(now.gamma) * now.reward_scale
        for i in self.agents:
            bonus = batch.discount[:, i] * (samples[i].excess_entropy @ self.temperatures(i))
            reward = batch.reward[:, i] * now.reward_scale + bonus - (1 - batch.discount[:, i]) * offsets[i]
            probs = self.target_probs(i, (features, batch.action), (later, next_action))
            target = project(probs, nets.atoms, reward, batch.discount[:, i])
            mean_targets.append(
                (target @ nets.atoms * batch.acting[:, i]).sum() / batch.acting[:, i].sum().clamp(min=1)
            )
            for twin in range(self.config.critics):
                logits = nets.critic.twin(i, twin, features, batch.action, statistics[i, twin], True)
                cross_entropy = -(target * logits.log_softmax(dim=1)).sum(dim=1)
                loss = loss + (cross_entropy * weight * batch.acting[:, i]).mean()
                errors.append((logits.detach().softmax(dim=1) - target) @ nets.atoms * batch.acting[:, i])
        return CriticLoss(loss, torch.stack(errors), statistics, torch.stack(mean_targets))

    def value_offsets(self, gamma: float | Tensor) -> Tensor:
        """[agents]: the reward rate's sum over all time, which the critics leave out (Naik et al., 2024)."""
        return self.nets.reward_rate / torch.as_tensor(1 - gamma).clamp(min=LEAST_DECAY)

    def in_env_units(self, value: Any, agents: Sequence[int] = (0,)) -> Any:
        return super().in_env_units(value, agents) + float(self.value_offsets(self.gamma)[list(agents)].sum())

    def update_critics(self, now: SACSchedules, critics: CriticLoss) -> None:
        nets, config = self.nets, self.config
        grads = gradients(critics.loss, critic=nets.critic, encoder=nets.team.encoders)
        of_each = grads["critic"].split([flat.size(critic) for critic in nets.critic.critics])
        grad = torch.cat([clipped(part, config.gradient_clip) for part in of_each])
        nets.soap.descend(grad, now.critic_lr, config.weight_decay)
        if "encoder" in grads:
            nets.weights["encoder"].descend(grads["encoder"], now.encoder_lr, config.weight_decay, config.gradient_clip)
        for layer in nets.critic.modules():
            if isinstance(layer, NormedLayer):
                layer.rescale()
        nets.weights["critic"].follow(config.tau)
        nets.running.lerp_(critics.statistics.mean(dim=-2), config.tau)
        nets.reward_rate.lerp_(now.rate_gain * critics.mean_targets / now.reward_scale, RATE_STEP)

    def actor_loss(
        self, now: SACSchedules, batch: Transitions, features: Tensor, mask: Tensor, noise: Tensor
    ) -> tuple[Tensor, list[PolicySample]]:
        """-(Q + temperature * entropy), summed over the agents. A choice follows the values of all its options."""
        loss, samples = features.new_zeros(()), []
        for i in self.agents:
            temperatures = self.temperatures(i)
            samples.append(sample := self.sample(i, now, features, mask, noise))
            agent, columns = self.spec.agents[i], self.spec.action_columns[i]
            action = with_action(batch.action, columns, sample.action)
            value = self.value(i, features, action)
            branches = spans(agent.branches, columns.start + agent.continuous)
            for branch, logits in zip(branches, sample.logits.split(list(agent.branches), dim=1), strict=False):
                probs = logits.masked_fill(~mask[:, branch], -1e30).softmax(dim=1)
                value = value + ((probs - probs.detach()) * self.option_values(i, features, action, branch)).sum(dim=1)
            penalty = self.config.logit_penalty * temperatures[1] * sample.logits.square().sum(dim=1)
            per_step = penalty - value - sample.excess_entropy @ temperatures
            loss = loss + (per_step * batch.acting[:, i]).mean() + sample.master_loss
        return loss, samples

    def update_actors(
        self,
        replay: Replay,
        now: SACSchedules,
        batch: Transitions,
        rows: Tensor,
        features: Tensor,
        noise: Tensor,
        is_learner: bool,
    ) -> None:
        weights, decay, clip = self.nets.weights, self.config.weight_decay, self.config.gradient_clip
        loss, samples = self.actor_loss(now, batch, features, replay.columns["mask"][rows], noise)
        if self.teacher is not None:
            loss = loss + now.imitation * self.teacher.loss(features, replay, rows)
        grads = gradients(loss, actor=self.network.actors, deviation=self.nets.deviations)
        weights["actor"].descend(grads["actor"], self.actors.learning_rates(now), decay, clip)
        if is_learner:
            excess = [(samples[i].excess_entropy.detach() * batch.acting[:, i, None]).mean(dim=0) for i in self.agents]
            weights["deviation"].descend(grads["deviation"], now.actor_lr, decay, clip)
            weights["temperature"].descend(torch.cat(excess), now.temperature_lr, decay=0)
            weights["actor"].follow(now.averaging)
            weights["encoder"].follow(now.averaging)

    @torch.no_grad()
    def measure(self, replay: Experience) -> Metrics:
        """All but the loss are the first agent's."""
        batch, features, mask, noise = self.probe(replay.memory)
        loss, samples = self.actor_loss(self.schedules(replay.memory, replay.steps), batch, features, mask, noise)
        acting = batch.acting[:, 0]
        return {
            "actor_loss": float(loss),
            "q_value": self.in_env_units(float(self.q_value(0, features, batch.action)[acting].mean())),
            "gamma": self.gamma,
            "entropy": float(samples[0].entropy[acting].mean()),
            "temperature": float(self.temperatures(0)[0 if self.spec.agents[0].continuous else 1]),
        }

    def learned_sampling(self) -> Sampling | None:
        """The softmax of its logits. A continuous action's deviation comes from a network that isn't saved."""
        is_continuous = any(agent.continuous for agent in self.spec.agents)
        return None if is_continuous else Sampling(np.ones(self.spec.action, np.float32))
