"""Hands PPO's own tensors, as arrays, to `erl.kernels.policy_gradient`."""

from typing import Any

import numpy as np

from erl.engines.arrays import actor_and_value, trained
from erl.kernels.compiler import announcing
from erl.kernels.layout import team_layout
from erl.kernels.policy_gradient import Rule, Steps, Work, backward_sums, fit
from erl.kernels.products import aligned_zeros

__all__ = ["NumbaEngine", "backward_sums"]


class NumbaEngine:
    name = "numba"

    def __init__(self, learner: Any) -> None:
        self._nets, self._config = learner.nets, learner.config
        self._log_std = trained(learner.nets.weights["log_std"])
        self._branch_stop = team_layout(learner.blueprint.spec, history=1).branch_stop
        self._size = 0

    def fit(self, _: Any, batch: Any, minibatches: np.ndarray, lr: float, clip: float) -> list[float]:
        """As `PPO.fit`."""
        config = self._config
        rule = Rule(lr, clip, config.entropy_bonus, config.value_weight, config.standardise, config.gradient_clip)
        self._make_room(batch.features.shape[1], minibatches.shape[1])
        columns = (column[:, 0] for column in (batch.old_log_prob, batch.advantage, batch.value_target))
        steps = Steps(*(part.contiguous().numpy() for part in (batch.features, batch.mask, batch.action, *columns)))
        with announcing("the learner"):
            fit(*self._networks, self._log_std, self._branch_stop, rule, steps, self._work, minibatches)
        return self._work.losses.tolist()

    def _make_room(self, features: int, size: int) -> None:
        if size != self._size:
            action = self._nets.team.spec.action
            self._size = size
            actor, value = actor_and_value(self._nets, self._config, size)
            self._networks = actor._replace(layers=actor.layers[0]), value
            self._work = Work(*map(aligned_zeros, [(features, size), (action, size), (3, action), (3,)]))
