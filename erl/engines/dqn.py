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
        self._teacher = learner.teacher
        self._inputs = Inputs(learner, np.full(size, config.n_step))
        genome, action, agents = len(learner.network.genome), (spec.action, size), (len(spec.agents), size)
        room = map(aligned_zeros, [(genome,), (genome,), action, action, action, action, agents, agents, (size,), (1,)])
        branches = [*(len(agent.branches) for agent in spec.agents), len(spec.branch_columns)]
        self._work = Work(*room, branches=np.array(branches, np.float32))  # type: ignore[misc]

    def burst(self, replay: Replay, now: Any, uniform: np.ndarray) -> float:
        inputs = self._inputs.of(replay, Rule, now)
        if now.imitation:
            self._work.teacher[:] = self._teacher.genome()
        with announcing("the learner"):
            burst(self._actor, self._value, *inputs, self._work, uniform)
        return float(self._work.loss[0])
