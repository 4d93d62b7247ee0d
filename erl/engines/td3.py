"""Hands TD3's own tensors, as arrays, to `erl.kernels.td3`."""

import math
from typing import Any

import numpy as np

from erl.engines.arrays import Inputs, actor_tables, trained
from erl.engines.eager import Draws
from erl.kernels.compiler import announcing
from erl.kernels.layout import mlp_tables
from erl.kernels.mlp import new_tape
from erl.kernels.products import aligned_zeros, new_arithmetic
from erl.kernels.td3 import Net, Rule, Work, burst
from erl.nets.weights import Weights
from erl.replay import Replay


class NumbaEngine:
    name = "numba"

    def __init__(self, learner: Any) -> None:
        nets, config = learner.nets, learner.config
        self._huber = config.huber or math.inf
        blueprint, spec, size = nets.team.blueprint, nets.team.spec, config.batch_size
        critics = mlp_tables(config.critic_widths(blueprint), config.critic_activation, config.critic_layer_norm)
        self._actor = _net(nets.weights["actor"], actor_tables(blueprint), config)
        self._critic = _net(nets.weights["critic"], critics, config)
        features = blueprint.state_width
        self._inputs = Inputs(learner, np.full(size, config.n_step))
        action = spec.action, size
        shapes = action, (features + spec.action, size), (size,), (size,), action, (len(nets.team.genome),), (1,)
        self._work = Work(*map(aligned_zeros, shapes))

    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        inputs = self._inputs.of(replay, Rule, now, huber=self._huber)
        with announcing("the learner"):
            burst(self._actor, self._critic, *inputs, self._work, *draws, actor_only)
        return float(self._work.loss[0])


def _net(weights: Weights, layers: np.ndarray, config: Any) -> Net:
    return Net(*trained(weights), layers, new_tape(layers, config.batch_size, new_arithmetic(blas=config.threads > 1)))
