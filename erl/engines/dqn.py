"""Hands DQN's own tensors, as arrays, to `erl.kernels.dqn`."""

from typing import Any

import numpy as np

from erl.engines.arrays import Inputs, actor_and_value
from erl.kernels.compiler import announcing
from erl.kernels.dqn import Rule, Work, burst
from erl.kernels.products import aligned_zeros
from erl.replay import Replay


class NumbaEngine:
    name = "numba"

    def __init__(self, learner: Any) -> None:
        config, spec, size = learner.config, learner.spec, learner.config.batch_size
        self._actor, self._value = actor_and_value(learner.nets, config, size)
        self._branches = len(spec.branch_columns)
        self._inputs = Inputs(learner, np.full(size, config.n_step))
        action = spec.action, size
        self._work = Work(*map(aligned_zeros, [action, action, action, (1, size), (size,), (size,), (1,)]))

    def burst(self, replay: Replay, now: Any, uniform: np.ndarray) -> float:
        inputs = self._inputs.of(replay, Rule, now)
        with announcing("the learner"):
            burst(self._actor, self._value, *inputs, self._work, uniform, self._branches)
        return float(self._work.loss[0])
