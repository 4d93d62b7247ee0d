"""Hands DQN's own tensors, as arrays, to `erl.kernels.dqn`."""

from typing import Any

import numpy as np

from erl.engines.arrays import actor_and_value, rule_of, view_of
from erl.kernels.compiler import announcing
from erl.kernels.dqn import Rule, Work, burst
from erl.kernels.layout import team_layout
from erl.kernels.products import aligned_zeros
from erl.kernels.sampling import new_batch
from erl.replay import Replay


class NumbaEngine:
    name = "numba"

    def __init__(self, learner: Any) -> None:
        nets, config = learner.nets, learner.config
        self._config = config
        blueprint, spec, size = nets.team.blueprint, nets.team.spec, config.batch_size
        self._networks = actor_and_value(nets, config, size)
        self._normaliser = nets.team.shift.numpy(), nets.team.scale.numpy()
        self._layout = team_layout(spec, blueprint.config.history)
        self._branches = len(spec.branch_columns)
        self._batch = new_batch(blueprint.feature_columns[-1].stop, spec.action, 1, np.full(size, config.n_step))
        action = spec.action, size
        self._work = Work(*map(aligned_zeros, [action, action, action, (1, size), (size,), (size,), (1,)]))

    def burst(self, replay: Replay, now: Any, uniform: np.ndarray) -> float:
        rule = rule_of(Rule, self._config, replay, **now._asdict())
        memory = view_of(replay, *self._normaliser)
        with announcing("the learner"):
            burst(*self._networks, memory, self._layout, rule, self._batch, self._work, uniform, self._branches)
        return float(self._work.loss[0])
