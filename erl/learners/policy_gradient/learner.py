"""What PPO, A2C and IMPALA share: how they draw their actions, and how they read and fit a batch of steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from erl.episode import Normaliser, Player, Sampling
from erl.kernels.policy_gradient import Rule
from erl.learners.experience import Experience
from erl.learners.network_learner import NetworkLearner
from erl.learners.policy_gradient.config import PolicyGradientConfig
from erl.learners.policy_gradient.engines import Batch, NumbaEngine, TorchEngine
from erl.learners.policy_gradient.networks import Done, PolicyNetworks, chances, continuous_columns, make_orthogonal
from erl.learners.policy_gradient.targets import Targets, Trajectory
from erl.nets.team import LearnerActor, Percepts, TeamNetwork
from erl.replay import Replay

_USUAL_VALUE, _LONGEST_HORIZON = 2, 100
"""Rewards are scaled so that a horizon's worth is near the range of the tanh units that values are made of."""
_FLOATS_AT_ONCE = 2**24
"""Of observations, when a batch is read. Images would not all fit."""


class Reading(NamedTuple):
    """T stored steps, as the learner sees them now."""

    rows: Tensor  # [T]
    features: Tensor  # [T, features]
    log_chance: Tensor  # [T, N]
    trajectory: Trajectory


@torch.no_grad()
def features_of(team: TeamNetwork, rows: Tensor, replay: Replay) -> Tensor:
    window = team.blueprint.window
    at_once = max(1, _FLOATS_AT_ONCE // (window * (team.spec.vector + team.spec.pixels)))
    return torch.cat([team.features(Percepts(*replay.window(part, window))) for part in rows.split(at_once)])


class PolicyGradient(NetworkLearner):
    config: PolicyGradientConfig
    nets: PolicyNetworks
    learns_from_all = False

    def __init__(self, actor: LearnerActor, seed: int, config: PolicyGradientConfig) -> None:
        for number, own in enumerate(actor.actors):
            if isinstance(own, nn.Sequential):  # a user's module keeps its weights
                make_orthogonal(own, last_gain=0.01, seed=seed + number + 1)
        super().__init__(actor, seed, config)
        self.engine = (NumbaEngine if self.is_compiled() else TorchEngine)(self.nets)
        self.engine_name = self.engine.name
        self.is_continuous = continuous_columns(self.blueprint.spec)

    def new_networks(self, seed: int) -> PolicyNetworks:
        return PolicyNetworks(self.network, self.config, seed)

    def sampling(self, steps: int) -> Sampling:
        scale = np.ones(len(self.is_continuous), np.float32)
        scale[self.is_continuous] = self.nets.log_std.exp().cpu().numpy()
        return Sampling(scale)

    def learned_sampling(self) -> Sampling:
        return self.sampling(steps=0)

    def rescale(self, normaliser: Normaliser, reward_scale: float) -> None:
        super().rescale(normaliser, reward_scale)
        self.reward_scale = reward_scale * _USUAL_VALUE * max(1 - self.config.gamma, 1 / _LONGEST_HORIZON)

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        """A sound value function and deviation are kept: they are a far better start than new ones."""
        if self.diverged:
            super().restart(players, attempt, rest_until)
        for side, player in enumerate(players):
            self.network.load(side, player)

    @torch.no_grad()
    def read(self, ids: np.ndarray, replay: Replay) -> Reading:
        """ids: [T], rising."""
        seen = np.union1d(ids, ids + 1)
        now = torch.from_numpy(seen.searchsorted(ids)).to(self.device)
        seen_rows = torch.from_numpy(seen % replay.size).to(self.device)
        features = features_of(self.network, seen_rows, replay)
        values, rows = self.nets.value(features), seen_rows[now]
        log_chance, _ = chances(self.network, self.nets.log_std, features[now], Done.at(rows, replay))

        reward, remaining, terminal = (replay.columns[name][rows].cpu().numpy() for name in _OUTCOME)
        follows = np.append(np.diff(ids) == 1, False)[:, None]
        trajectory = Trajectory(
            reward=reward * np.float32(self.reward_scale),
            value=values[now].cpu().numpy(),
            next_value=values[now + 1].cpu().numpy(),
            discount=np.float32(self.config.gamma) * ~(terminal & (remaining == 1)),
            goes_on=((remaining > 1) & follows).astype(np.float32),
        )
        return Reading(rows, features[now], log_chance, trajectory)

    def fit(
        self, reading: Reading, targets: Targets, replay: Experience, minibatches: np.ndarray, clip: float
    ) -> dict[str, float]:
        """One step on each of the minibatches [updates, B], which hold places in the reading."""
        config = self.config
        rule = Rule(
            lr=config.lr.at(replay.steps),
            clip=clip,
            entropy=config.entropy_bonus,
            value_weight=config.value_weight,
            standardise=config.standardise,
            gradient_clip=config.gradient_clip,
        )
        wanted = (torch.from_numpy(target).to(self.device) for target in targets)
        batch = Batch(reading.rows, reading.features, reading.log_chance, *wanted)
        losses = self.engine.fit(replay.memory, rule, batch, minibatches)
        return dict(zip(["policy_loss", "critic_loss", "entropy"], losses, strict=True))


_OUTCOME = "reward", "remaining", "terminal"
