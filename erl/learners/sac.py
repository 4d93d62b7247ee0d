"""Soft actor-critic (Haarnoja et al., 2018), with the categorical, batch-normalised critics of XQC."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from erl.engines.compiled import CompiledSAC
from erl.engines.pytorch import Draws, Engine, Stages
from erl.episode import Sampling
from erl.learners import actor_critic
from erl.learners.config import AUTOMATIC, ActorCriticConfig, LearnerConfig
from erl.learners.experience import Experience, features_at
from erl.learners.learner import Learner, Metrics
from erl.nets import flat
from erl.nets.actors import mlp
from erl.nets.blueprint import Blueprint
from erl.nets.critics import CategoricalCritic, NormedLayer, add_critics
from erl.nets.distributions import categorical_entropy, squashed_gaussian
from erl.nets.heads import to_action
from erl.nets.team import LearnerActor, TeamNetwork
from erl.nets.weights import Networks, clipped, gradients
from erl.replay import Replay
from erl.replay.memory import Transitions
from erl.replay.return_scale import VALUE_BOUND, ReturnScale
from erl.settings import Count, Fraction, Function, Positive, Ramp, SignedRamp, Size, Widths
from erl.specs import spans

_AVERAGED_PART = 0.05  # of the actor's updates so far: a young actor changes too fast for a longer average


class SACConfig(ActorCriticConfig):
    gpu_work: ClassVar[int] = 15_000_000
    automatic: ClassVar[tuple[str, ...]] = (*AUTOMATIC, "n_step")

    method: Function = "sac"
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the Numba engine's large products. bfloat16, where the CPU has it, is a little faster and can cost return."""
    n_step: Widths = Field(default=(1, 3), min_length=1)
    """Steps of reward before the target bootstraps. Several values share each batch equally.

    `auto` is [1, 3], or [1, 1, 3, 8] where episodes end early."""
    critics: Positive = 2
    """How many each agent has. `auto` is 1 where no episode of the warm-up ends early, and else 2."""
    critic_hidden: Widths = Field(default=(128, 128), min_length=1)
    """Widths of a critic's hidden layers."""
    atoms: Positive = Field(default=48, ge=2)
    """How many returns a critic's distribution is over."""
    pessimism: Fraction = 1.0
    """The weight of the lowest critic in the target. The critics share the rest equally."""
    actor_pessimism: Fraction = 0.0
    """The same, in the value that the actor climbs."""
    actor_lr: Ramp = Ramp(start=1e-3, end=3e-4, steps=1_000_000)
    """AdamW's rate for the actor, or for each sub-policy."""
    actor_period: Positive = 2
    """Critic updates for each actor update."""
    tau: Fraction = 0.02
    """How far the target critics and batch norm's running statistics move at each update."""
    averaging: Positive = 1000
    """The most actor updates that its running average spans. That average is what is evaluated and saved."""
    deviation_hidden: Widths = (32,)
    """Widths of the hidden layers of the network that gives the policy's deviations."""
    entropy: SignedRamp = SignedRamp(start=-0.5, end=-1.2, steps=200_000, after=300_000)
    """The entropy that the temperature aims at, for each continuous action. Less of it refines a gait."""
    choice_entropy: Fraction = 0.3
    """The same for discrete choices, as a part of the most that they could have."""
    temperature: Size = Field(default=0.01, gt=0)
    """The entropy's first weight, in scaled rewards."""
    temperature_lr: Size = 3e-3
    """Adam's rate for its logarithm."""
    logit_penalty: Size = 0.01
    """Weight of the squared logits, beside the entropy's."""
    centre_rewards: bool = True
    """While no episode has ended early, a constant in the rewards says nothing: take the warm-up's mean off them."""
    imitation_steps: Count = 5000
    """A trained start is imitated, with a weight that halves in so many steps. 0 is not at all."""

    @property
    def critic_outputs(self) -> int:
        return self.atoms

    def for_episodes(self, end_early: bool) -> dict[str, Any]:
        """A termination has to be feared, which takes the lower of two critics, and seen coming from afar."""
        return {"critics": 2, "n_step": (1, 1, 3, 8)} if end_early else {"critics": 1, "n_step": (1, 3)}

    def horizons(self) -> list[int]:
        """The most steps of reward that each row of a batch sums."""
        return [self.n_step[row % len(self.n_step)] for row in range(self.batch_size)]

    def deviation_widths(self, blueprint: Blueprint) -> list[list[int]]:
        """Of the network beside each actor that gives its standard deviations. They are no part of the genome."""
        return [[blueprint.features(agent), *self.deviation_hidden, agent.action] for agent in blueprint.actors]


class SACNetworks(Networks):
    def __init__(self, team: TeamNetwork, config: SACConfig, seed: int) -> None:
        super().__init__(team)
        device, agents, hidden = team.genome.device, len(team.spec.agents), config.critic_hidden

        def build(features: int, action: int) -> nn.Module:
            return CategoricalCritic([features + action, *hidden, config.atoms], VALUE_BOUND)

        views = config.critic_views(team.blueprint)
        self.critic, self.target_critic = add_critics(self, views, config.critics, build, seed)
        self.atoms = torch.linspace(-VALUE_BOUND, VALUE_BOUND, config.atoms, device=device)
        self.running = torch.zeros(agents, config.critics, len(hidden), 2, max(hidden), device=device)
        self.running[..., 1, :] = 1  # batch norm's means, then its variances

        with flat.seeded(seed + 2):
            heads = [mlp(widths, "relu", False) for widths in config.deviation_widths(team.blueprint)]
        for parameter in (parameter for head in heads for parameter in head[-1].parameters()):
            nn.init.zeros_(parameter)  # so that the deviations start alike in every state
        self.deviations = nn.ModuleList(heads)
        self.log_temperature = torch.full((agents * 2,), math.log(config.temperature), device=device)
        """Each agent's for its continuous values, then for its choices."""
        self.add("deviation", self.deviations)
        self.add("temperature", self.log_temperature)

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        return super().tensors() | {"batch_norm": {"running": self.running}}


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


@dataclass(frozen=True)
class Schedules(actor_critic.Schedules):
    temperature_lr: float
    entropy: float
    averaging: float
    imitation: float


class PolicySample(NamedTuple):
    action: Tensor  # [B, action]
    entropy: Tensor  # [B]
    excess_entropy: Tensor  # [B, 2]: beyond its target, of the continuous values and of the choices
    logits: Tensor  # [B, options]
    master_loss: Tensor


class SAC(Learner):
    config_class, schedules_class = SACConfig, Schedules
    config: SACConfig
    nets: SACNetworks
    saved = (*Learner.saved, "returns")
    begin = actor_critic.note_sampling
    train = actor_critic.train
    improve = actor_critic.improve
    critic = actor_critic.critic_of_side

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, **options)
        self.actors = actor_critic.Actors(self.network)
        self.returns = ReturnScale(self.config.gamma)

    def build_networks(self, seed: int) -> SACNetworks:
        return SACNetworks(self.network, self.config, seed)

    def choose_engine(self) -> Engine:
        self._horizons = torch.tensor(self.config.horizons(), device=self.device)
        return actor_critic.choose_engine(self, CompiledSAC)

    def reconfigure(self, config: LearnerConfig) -> None:
        """The warm-up may settle on another number of critics. Nothing has been learned by then."""
        assert isinstance(config, SACConfig)
        if config.critics != self.config.critics:
            self.nets = SACNetworks(self.network, config, self.seed)
        super().reconfigure(config)

    def update(self, replay: Experience, count: int) -> Metrics:
        if self.returns.centre != self.rewards.centre:
            self.returns = ReturnScale(self.config.gamma, self.rewards.centre)
        self.returns.gamma = self.config.gamma
        self.reward_scale = self.returns.follow(replay.memory)
        return {"critic_loss": self.train(replay.memory, count, replay.steps)}

    def schedules(self, replay: Replay, steps: int) -> Schedules:
        config = self.config
        span = min(_AVERAGED_PART * steps * config.updates_per_step / config.actor_period, config.averaging)
        return Schedules(
            **actor_critic.shared_schedules(self, replay, steps),
            temperature_lr=config.temperature_lr * (steps >= self.actor_rests_until),
            entropy=config.entropy.at(steps),
            averaging=1 / max(span, 1),
            imitation=self.imitation(steps),
        )

    def draw(self, updates: int, rng: np.random.Generator) -> Draws:
        uniform = rng.random((updates, self.config.batch_size))
        noise = rng.standard_normal((2, updates, self.actors.noise_width, self.config.batch_size), np.float32)
        for choice in [*self.spec.branch_columns, slice(self.spec.action, None)]:
            noise[:, :, choice] = actor_critic.gumbel(rng, noise[:, :, choice].shape)
        return Draws(uniform, target_noise=noise[0], actor_noise=noise[1])

    def stages(self, number: int) -> Stages:
        return Stages(critics=True, actors=number % self.config.actor_period == 0, targets=True)

    def step(self, replay: Replay, now: Schedules, draws: list[Tensor], stages: Stages) -> Tensor:
        """One update, which never waits for the device. Returns the mean squared TD error."""
        uniform, target_noise, actor_noise = draws[0], draws[1].T, draws[2].T
        rows, weight = replay.draw(uniform, replay.own_rows(len(uniform)), now.beta)
        batch = replay.transitions(rows, max(self.config.n_step), self.config.gamma, self._horizons, now.reward_centre)
        features = features_at(self.network, replay, rows)
        if not stages.critics:  # a member of the population is being improved
            self.update_actors(replay, now, batch, rows, features.detach(), actor_noise, is_learner=False)
            return weight.new_zeros(())
        loss, errors, statistics = self.critic_loss(replay, now, batch, features, weight, target_noise)
        if stages.actors:  # before the critics move, so that the two gradients can be taken at the same time
            self.update_actors(replay, now, batch, rows, features.detach(), actor_noise, is_learner=True)
        self.update_critics(now, loss, statistics)
        replay.prioritize(rows, errors.abs().mean(dim=0))
        return errors.square().mean()

    def sample(self, i: int, now: Schedules, features: Tensor, mask: Tensor, noise: Tensor) -> PolicySample:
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
        logits = self.nets.critic.twin(i, twin, features, action, self.nets.running[i, twin], False)
        return logits.softmax(dim=1) @ self.nets.atoms

    def value(self, i: int, features: Tensor, action: Tensor) -> Tensor:
        """[B]: what the actor climbs."""
        values = torch.stack([self.q_value(i, features, action, twin) for twin in range(self.config.critics)])
        return (values * critic_weights(values, self.config.actor_pessimism)).sum(dim=0)

    @torch.no_grad()
    def option_values(self, i: int, features: Tensor, action: Tensor, branch: slice) -> Tensor:
        """[B, options]: the value of the team's action with each of a branch's options in turn."""
        options = torch.eye(branch.stop - branch.start, device=self.device)[:, None].expand(-1, len(action), -1)
        values = [self.value(i, features, actor_critic.with_action(action, branch, option)) for option in options]
        return torch.stack(values, dim=1)

    @torch.no_grad()
    def target_probs(self, i: int, stored: tuple[Tensor, Tensor], later: tuple[Tensor, Tensor]) -> Tensor:
        """[B, atoms]: the target critics' distribution for the `later` features and actions.

        Like the critics, they take batch norm's statistics from the `stored` ones. A batch's luck then moves the
        value and its target alike, and doesn't drown the small differences between actions.
        """
        critic, logits = self.nets.target_critic, []
        for twin, statistics in enumerate(self.nets.running[i].clone()):
            critic.twin(i, twin, *stored, statistics, True)
            logits.append(critic.twin(i, twin, *later, statistics, False))
        probs = torch.stack(logits).softmax(dim=2)
        return (probs * critic_weights(probs @ self.nets.atoms, self.config.pessimism)[..., None]).sum(dim=0)

    def critic_loss(
        self, replay: Replay, now: Schedules, batch: Transitions, features: Tensor, weight: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Cross-entropy to the soft Bellman target; the TD errors [agents * critics, B]; the batch's statistics."""
        nets = self.nets
        with torch.no_grad():
            later, mask = features_at(nets.team, replay, batch.next_rows), replay.columns["mask"][batch.next_rows]
            samples = [self.sample(i, now, later, mask, noise) for i in self.agents]
            next_action = torch.cat([samples[i].action * batch.next_acting[:, i, None] for i in self.agents], dim=1)
        loss, errors, statistics = weight.new_zeros(()), [], nets.running.clone()
        for i in self.agents:
            bonus = batch.discount[:, i] * (samples[i].excess_entropy @ self.temperatures(i))
            reward = batch.reward[:, i] * now.reward_scale + bonus
            probs = self.target_probs(i, (features, batch.action), (later, next_action))
            target = project(probs, nets.atoms, reward, batch.discount[:, i])
            for twin in range(self.config.critics):
                logits = nets.critic.twin(i, twin, features, batch.action, statistics[i, twin], True)
                cross_entropy = -(target * logits.log_softmax(dim=1)).sum(dim=1)
                loss = loss + (cross_entropy * weight * batch.acting[:, i]).mean()
                errors.append((logits.detach().softmax(dim=1) - target) @ nets.atoms * batch.acting[:, i])
        return loss, torch.stack(errors), statistics

    def update_critics(self, now: Schedules, loss: Tensor, statistics: Tensor) -> None:
        nets, config = self.nets, self.config
        grads = gradients(loss, critic=nets.critic, encoder=nets.team.encoders)
        of_each = grads["critic"].split([flat.size(critic) for critic in nets.critic.critics])
        grad = torch.cat([clipped(part, config.gradient_clip) for part in of_each])
        nets.weights["critic"].descend(grad, now.critic_lr, config.weight_decay)
        if "encoder" in grads:
            nets.weights["encoder"].descend(grads["encoder"], now.encoder_lr, config.weight_decay, config.gradient_clip)
        for layer in nets.critic.modules():
            if isinstance(layer, NormedLayer):
                layer.rescale()
        nets.weights["critic"].follow(config.tau)
        nets.running.lerp_(statistics, config.tau)

    def actor_loss(
        self, now: Schedules, batch: Transitions, features: Tensor, mask: Tensor, noise: Tensor
    ) -> tuple[Tensor, list[PolicySample]]:
        """-(Q + temperature * entropy), summed over the agents. A choice follows the values of all its options."""
        loss, samples = features.new_zeros(()), []
        for i in self.agents:
            temperatures = self.temperatures(i)
            samples.append(sample := self.sample(i, now, features, mask, noise))
            agent, columns = self.spec.agents[i], self.spec.action_columns[i]
            action = actor_critic.with_action(batch.action, columns, sample.action)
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
        now: Schedules,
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
        batch, features, mask, noise = actor_critic.probe(self, replay.memory)
        loss, samples = self.actor_loss(self.schedules(replay.memory, replay.steps), batch, features, mask, noise)
        acting = batch.acting[:, 0]
        return {
            "actor_loss": float(loss),
            "q_value": self.in_env_units(float(self.q_value(0, features, batch.action)[acting].mean())),
            "entropy": float(samples[0].entropy[acting].mean()),
            "temperature": float(self.temperatures(0)[0 if self.spec.agents[0].continuous else 1]),
        }

    @property
    def averaged(self) -> TeamNetwork:
        return self.nets.target_team

    def learned_sampling(self) -> Sampling | None:
        """The softmax of its logits. A continuous action's deviation comes from a network that isn't saved."""
        is_continuous = any(agent.continuous for agent in self.spec.agents)
        return None if is_continuous else Sampling(np.ones(self.spec.action, np.float32))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not state["bursts"] and state["weights"]["batch_norm"]["running"].shape != self.nets.running.shape:
            state = state | {"weights": super().state_dict()["weights"]}  # saved before the critics were settled
        super().load_state_dict(state)
