"""PPO (Schulman et al., 2017) and A2C (Mnih et al., 2016), which learn only from steps that they have just played."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from erl import seeds
from erl.learners.built_in import BuiltIn
from erl.learners.engines import Stages, Update
from erl.learners.experience import Experience, RowRuns, actions_at, features_at, features_in_parts
from erl.learners.learner import NO_STEPS, Metrics, RewardScale, Sampled
from erl.learners.ppo.batch import FreshBatch, Minibatches
from erl.learners.ppo.config import A2CConfig, PolicyGradientConfig, PolicyGradientSchedules, PPOConfig
from erl.learners.ppo.kernel import CompiledPolicyGradient, backward_sums
from erl.nets.actors import make_orthogonal
from erl.nets.distributions import team_log_probs
from erl.nets.team import LearnerActor, TeamNetwork
from erl.nets.weights import Networks, gradients
from erl.play import Normaliser, Player, Sampling
from erl.replay import Replay
from erl.replay.memory import places_around
from erl.state import Saved

_USUAL_VALUE, _LONGEST_HORIZON = 2, 100
"""Rewards are scaled so that a horizon's worth is near the range of the tanh units that values are made of."""


class PPONetworks(Networks):
    """A Gaussian or a softmax around the actor's outputs, and a value function of the whole team."""

    def __init__(self, team: TeamNetwork, config: PolicyGradientConfig, seed: int) -> None:
        super().__init__(team)
        self.value = config.value_network(team.blueprint, seed)
        self.add("value", self.value)
        make_orthogonal(self.value, last_gain=1.0, seed=seed)
        continuous = sum(agent.continuous for agent in team.spec.agents)
        self.log_std = team.genome.new_full([continuous], math.log(config.deviation))
        self.add("log_std", self.log_std)


class Trajectory(NamedTuple):
    """Each is float32 [T, N]: steps in order, by agent."""

    reward: np.ndarray
    value: np.ndarray
    next_value: np.ndarray
    """Of the observation that followed, even where that is the last of its episode or stretch."""
    discount: np.ndarray
    """0 after a termination. A time limit keeps gamma."""
    goes_on: np.ndarray
    """1 where the next row is the same agent's next step, and else 0."""

    @property
    def td_error(self) -> np.ndarray:
        return self.reward + self.discount * self.next_value - self.value


def gae(steps: Trajectory, lam: float) -> tuple[np.ndarray, np.ndarray]:
    """Advantages A[t] = td_error[t] + gamma lam A[t + 1] (Schulman et al., 2016), and the value's targets."""
    advantage = steps.td_error
    backward_sums(advantage, lam * steps.discount * steps.goes_on)
    return advantage, advantage + steps.value


def sequences_around(drawn: np.ndarray, goes_on: np.ndarray, length: int) -> np.ndarray:
    """[updates, length * S]: the places of a sequence around each of those [updates, S]. goes_on: [T]."""
    ends = np.flatnonzero(~goes_on)
    episode = ends.searchsorted(drawn)
    behind, left = drawn - np.append(0, ends + 1)[episode], ends[episode] + 1 - drawn
    offsets = places_around(torch.from_numpy(behind.ravel()), torch.from_numpy(left.ravel()), length).numpy()
    return (drawn + offsets.reshape(length, *drawn.shape)).swapaxes(0, 1).reshape(len(drawn), -1)


def mean_of(values: Tensor, acting: Tensor) -> Tensor:
    """Over the steps [B, N] at which an agent acted."""
    return (values * acting).sum() / acting.sum()


def standardised(advantage: Tensor, acting: Tensor) -> Tensor:
    centred = advantage - mean_of(advantage, acting)
    variance = (centred.square() * acting).sum() / (acting.sum() - 1).clamp(min=1)
    return centred / (variance.sqrt() + 1e-8)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's loss for each step (Schulman et al., 2017). At a ratio of 1 its gradient is that of -log π A."""
    ratio = log_ratio.clamp(max=80).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


class PolicyGradient(BuiltIn[PolicyGradientSchedules, Minibatches]):
    """The on-policy learners' base. By itself it makes one update on the whole of each batch."""

    config: PolicyGradientConfig
    nets: PPONetworks
    fresh: Saved[np.ndarray]
    learns_from_all = False
    loss_names = ("actor_loss", "critic_loss", "entropy")
    has_fixed_shapes = False

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        for number, module in enumerate(actor.actors):
            if isinstance(module, nn.Sequential):  # a user's module keeps its weights
                make_orthogonal(module, last_gain=0.01, seed=seed + number + 1)
        super().__init__(actor, seed, **options)
        self.is_continuous = actor.continuous.cpu().numpy()

    def build_networks(self, seed: int) -> PPONetworks:
        return PPONetworks(self.network, self.config, seed)

    def compiled(self) -> CompiledPolicyGradient:
        return CompiledPolicyGradient(self.nets, self.config)

    def sampling(self, steps: int) -> Sampling:
        scale = np.ones(self.spec.action, np.float32)
        scale[self.is_continuous] = self.nets.log_std.exp().cpu().numpy()
        return Sampling(scale)

    def learned_sampling(self) -> Sampling:
        return self.sampling(steps=0)

    def due(self, owed: int) -> int:
        return 0

    def observe(self, played: Sequence[Sampled], replay: Experience) -> tuple[int, Metrics]:
        ids = self.fresh_batch(played, replay, self.config.batch_steps)
        if not len(ids):
            return 0, {}
        self.bursts += 1
        batch, trajectory = self.read(ids, replay.memory)
        return self.learn(batch, trajectory, gae(trajectory, self.config.trace_decay), replay)

    @torch.no_grad()
    def read(self, ids: np.ndarray, replay: Replay) -> tuple[FreshBatch, Trajectory]:
        """The stored steps with those rising ids [T], as the networks see them now. The targets are left at zero."""
        seen = np.union1d(ids, ids + 1)
        now = torch.from_numpy(seen.searchsorted(ids)).to(self.device)
        seen_rows = torch.from_numpy(seen % replay.size).to(self.device)
        features = features_in_parts(self.network, replay, seen_rows)
        values, rows = self.nets.value(features), seen_rows[now]
        action, mask = actions_at(replay, rows)
        log_prob, _ = team_log_probs(self.network, self.nets.log_std, features[now], action, mask)

        reward, remaining, terminal = (replay.columns[name][rows] for name in ("reward", "remaining", "terminal"))
        is_followed = np.append(np.diff(ids) == 1, False)[:, None]
        trajectory = Trajectory(
            reward=(reward - self.rewards.centre).cpu().numpy() * np.float32(self.reward_scale),
            value=values[now].cpu().numpy(),
            next_value=values[now + 1].cpu().numpy(),
            discount=np.float32(self.config.gamma) * ~(terminal & (remaining == 1)).cpu().numpy(),
            goes_on=((remaining > 1).cpu().numpy() & is_followed).astype(np.float32),
        )
        zeros = torch.zeros_like(log_prob)
        return FreshBatch(rows, features[now], action, mask, remaining > 0, log_prob, zeros, zeros), trajectory

    def learn(
        self, batch: FreshBatch, trajectory: Trajectory, targets: tuple[np.ndarray, np.ndarray], replay: Experience
    ) -> tuple[int, Metrics]:
        """`targets` are the advantages and the value's targets."""
        advantage, value_target = (torch.from_numpy(target).to(self.device) for target in targets)
        batch = batch._replace(advantage=advantage, value_target=value_target)
        minibatches, clip = self.minibatches(trajectory)
        now = PolicyGradientSchedules(self.config.lr.at(replay.steps), clip)
        losses = self.engine.burst(replay.memory, now, Minibatches(batch, minibatches))
        metrics = dict(zip(self.loss_names, losses, strict=True))
        acting = batch.acting.cpu().numpy()
        wanted, expected = targets[1][acting], trajectory.value[acting]
        metrics["explained_variance"] = 1 - float((wanted - expected).var()) / max(float(wanted.var()), 1e-12)
        return len(minibatches), metrics | self.policy_change(batch, replay.memory)

    def minibatches(self, steps: Trajectory) -> tuple[np.ndarray, float]:
        """Places [updates, B] in a batch, and the ratio's clip. In a single update on all of it, the ratio is 1."""
        return np.arange(len(steps.reward))[None], 1.0

    def updates(self, plan: Minibatches) -> Iterable[Update]:
        for places in torch.from_numpy(plan.places).to(self.device):
            yield Update([part[places] for part in plan.batch])

    def step(self, replay: Replay, now: PolicyGradientSchedules, inputs: list[Tensor], stages: Stages) -> Tensor:
        nets, config = self.nets, self.config
        log_std = nets.log_std.detach().requires_grad_()
        policy, value, entropy = self.losses(replay, FreshBatch(*inputs), log_std, now.clip)
        loss = policy + config.value_weight * value - config.entropy_bonus * entropy
        parts = {"actor": nets.team.actors, "encoder": nets.team.encoders, "value": nets.value}
        for name, grad in gradients(loss, **parts, log_std=log_std).items():
            nets.weights[name].descend(grad, now.lr, 0, config.gradient_clip)
        return torch.stack([policy, value, entropy])

    def losses(self, replay: Replay, batch: FreshBatch, log_std: Tensor, clip: float) -> tuple[Tensor, Tensor, Tensor]:
        """The clipped surrogate, the value's mean squared error, and the entropy."""
        features, acting = features_at(self.network, replay, batch.rows, self.context(replay, batch.rows)), batch.acting
        log_prob, entropy = team_log_probs(self.network, log_std, features, batch.action, batch.mask)
        is_standardised = self.config.standardise and len(batch.rows) > 1
        advantage = standardised(batch.advantage, acting) if is_standardised else batch.advantage
        surrogate = clipped_surrogate((log_prob - batch.old_log_prob) * acting, advantage, clip)
        error = self.nets.value(features) - batch.value_target
        return mean_of(surrogate, acting), mean_of(error.square(), acting), mean_of(entropy, acting)

    def context(self, replay: Replay, rows: Tensor) -> RowRuns | None:
        """Each step of a sequence has a whole window before it, as it had when `read` took its old probability."""
        steps, before = self.config.sequence_steps(self.blueprint), self.blueprint.window - 1
        return RowRuns(replay.earlier(rows[: len(rows) // steps], before), before + steps) if steps > 1 else None

    def policy_change(self, batch: FreshBatch, replay: Replay) -> Metrics:
        """Metrics of how far the policy has moved on the batch, once its last update is done."""
        return {}

    def rescale(self, normaliser: Normaliser, rewards: RewardScale) -> None:
        super().rescale(normaliser, rewards)
        self.reward_scale = rewards.scale * _USUAL_VALUE * max(1 - self.config.gamma, 1 / _LONGEST_HORIZON)

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        """A sound value function and deviation are kept: they are a far better start than new ones."""
        if self.diverged:
            super().restart(players, attempt, rest_until)
        for side, player in enumerate(players):
            self.network.load(side, player)
        self.fresh = NO_STEPS


class A2C(PolicyGradient):
    config_class = A2CConfig
    config: A2CConfig

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, **options)
        self.stretch = self.config.batch_steps if self.config.stretches else 0


class PPO(PolicyGradient):
    config_class = PPOConfig
    config: PPOConfig
    has_fixed_shapes = True

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, **options)
        self.stretch = self.config.batch_steps if self.config.stretches else 0

    def minibatches(self, steps: Trajectory) -> tuple[np.ndarray, float]:
        """An epoch leaves out steps that fill no minibatch. With a memory, it draws as many steps in sequences."""
        rng, size = seeds.generator(self.seed, "epochs", self.bursts), len(steps.reward)
        width, length = min(self.config.batch_size, size), self.config.sequence_steps(self.blueprint)
        epochs = [rng.permutation(size)[: size - size % width] for _ in range(self.config.epochs)]
        drawn = np.concatenate(epochs).reshape(-1, width)[:, : max(1, width // length)]
        return sequences_around(drawn, steps.goes_on.max(axis=1) > 0, length), self.config.clip

    @torch.no_grad()
    def policy_change(self, batch: FreshBatch, replay: Replay) -> Metrics:
        features = features_in_parts(self.network, replay, batch.rows)
        log_prob, _ = team_log_probs(self.network, self.nets.log_std, features, batch.action, batch.mask)
        log_ratio = (log_prob - batch.old_log_prob)[batch.acting]
        return {
            "approx_kl": float((log_ratio.expm1() - log_ratio).mean()),
            "clip_fraction": float((log_ratio.expm1().abs() > self.config.clip).float().mean()),
        }
