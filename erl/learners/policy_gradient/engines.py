"""Minibatch steps on one batch: in PyTorch, and for one agent's MLPs in `erl.kernels.policy_gradient`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from erl.kernels.compiler import announcing
from erl.kernels.layout import team_layout
from erl.kernels.policy_gradient import Rule, Steps, Work, fit
from erl.kernels.products import aligned_zeros
from erl.learners.arrays import trained
from erl.learners.policy_gradient.losses import clipped_surrogate, mean_of, standardised
from erl.learners.policy_gradient.networks import Done, PolicyNetworks, chances
from erl.nets.team import Percepts
from erl.replay import Replay


class Batch(NamedTuple):
    """T steps to learn from."""

    rows: Tensor  # [T], in the replay memory
    features: Tensor  # [T, features], through the encoder as it was before any step
    old_log_chance: Tensor  # [T, N]
    advantage: Tensor  # [T, N]
    value_target: Tensor  # [T, N]


class TorchEngine:
    name = "torch"

    def __init__(self, nets: PolicyNetworks) -> None:
        self._nets = nets

    @torch.enable_grad()
    def fit(self, replay: Replay, rule: Rule, batch: Batch, minibatches: np.ndarray) -> list[float]:
        """minibatches: [updates, B], places in the batch. Returns the last one's `losses`."""
        for places in torch.from_numpy(minibatches).to(replay.device):
            log_std = self._nets.log_std.detach().requires_grad_()
            policy, value, entropy = self.losses(replay, rule, Batch(*(part[places] for part in batch)), log_std)
            loss = policy + rule.value_weight * value - rule.entropy * entropy
            for name, grad in self._nets.gradients(loss, log_std=log_std).items():
                self._nets.weights[name].descend(grad, rule.lr, 0, rule.gradient_clip)
        return torch.stack([policy, value, entropy]).tolist()

    def losses(self, replay: Replay, rule: Rule, batch: Batch, log_std: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The policy's loss, the value's mean squared error, and the entropy."""
        team, done = self._nets.team, Done.at(batch.rows, replay)
        features = team.features(Percepts(*replay.window(batch.rows, team.blueprint.window)))
        log_chance, entropy = chances(team, log_std, features, done)
        is_standardised = rule.standardise and len(batch.rows) > 1
        advantage = standardised(batch.advantage, done.acting) if is_standardised else batch.advantage
        surrogate = clipped_surrogate((log_chance - batch.old_log_chance) * done.acting, advantage, rule.clip)
        error = self._nets.value(features) - batch.value_target
        return mean_of(surrogate, done.acting), mean_of(error.square(), done.acting), mean_of(entropy, done.acting)


class NumbaEngine:
    name = "numba"

    def __init__(self, nets: PolicyNetworks) -> None:
        self._nets = nets
        self._log_std = trained(nets.weights["log_std"])
        self._branch_stop = team_layout(nets.team.spec, history=1).branch_stop
        self._size = 0

    def fit(self, replay: Replay, rule: Rule, batch: Batch, minibatches: np.ndarray) -> list[float]:
        self._make_room(batch.features.shape[1], minibatches.shape[1])
        done = Done.at(batch.rows, replay)
        columns = (column[:, 0] for column in (batch.old_log_chance, batch.advantage, batch.value_target))
        steps = Steps(*(part.contiguous().numpy() for part in (batch.features, done.mask, done.action, *columns)))
        with announcing("the learner"):
            fit(*self._networks, self._log_std, self._branch_stop, rule, steps, self._work, minibatches)
        return self._work.losses.tolist()

    def _make_room(self, features: int, size: int) -> None:
        if size != self._size:
            action = self._nets.team.spec.action
            self._size = size
            self._networks = self._nets.for_kernels(size)
            self._work = Work(*map(aligned_zeros, [(features, size), (action, size), (3, action), (3,)]))
