"""Hands SAC's own tensors, as arrays, to `erl.kernels.sac`."""

from functools import partial
from typing import Any

import numpy as np

from erl.engines.arrays import Inputs, actor_tables, trained
from erl.engines.assistant import Assistant
from erl.engines.eager import Draws
from erl.kernels.batch_norm import normed_tables
from erl.kernels.board import new_board
from erl.kernels.compiler import announcing
from erl.kernels.layout import mlp_tables
from erl.kernels.mlp import new_tape
from erl.kernels.products import Arithmetic, aligned_zeros, new_arithmetic
from erl.kernels.sac import Policy, Rule, Twins, burst
from erl.kernels.tiles import BFLOAT16_IS_FASTER
from erl.replay import Replay


class NumbaEngine:
    name = "numba"

    def __init__(self, learner: Any) -> None:
        nets, config = learner.nets, learner.config
        self._penalty = config.logit_penalty
        bfloat16 = config.precision == "bfloat16" or (config.precision == "auto" and BFLOAT16_IS_FASTER)
        how = new_arithmetic(config.threads > 1, bfloat16)
        self._policy = _policy(nets, config, how)
        self._twins = _twins(nets, config, how)
        self._assistants_twins = self._twins._replace(how=new_arithmetic(how.blas, bfloat16))
        self._assistant = Assistant(self._twins.board)
        self._inputs = Inputs(learner, np.array(config.horizons()))

    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        inputs = self._inputs.of(replay, Rule, now, penalty=self._penalty)
        shared = *inputs, *draws, actor_only
        assist = partial(burst, self._policy, self._assistants_twins, *shared, True)
        with announcing("the learner"), self._assistant.helping(assist):
            burst(self._policy, self._twins, *shared, False)
        return float(self._twins.loss[0])


def _policy(nets: Any, config: Any, how: Arithmetic) -> Policy:
    blueprint, spec, size = nets.team.blueprint, nets.team.spec, config.batch_size
    actor, deviation = trained(nets.weights["actor"]), trained(nets.weights["deviation"])
    actor_layers = actor_tables(blueprint)
    deviation_layers = mlp_tables(config.deviation_widths(blueprint), "relu", False)[blueprint.actor_of]
    return Policy(
        actor=actor,
        actor_layers=actor_layers,
        actor_tape=new_tape(actor_layers, size, how),
        deviation=deviation,
        deviation_layers=deviation_layers,
        deviation_tape=new_tape(deviation_layers, size, how),
        temperature=trained(nets.weights["temperature"]),
        action=aligned_zeros((spec.action, size)),
        excess=aligned_zeros((len(spec.agents), 2, size)),
        room=aligned_zeros((4, spec.action, size)),
        spare=aligned_zeros(max(len(actor.params), len(deviation.params))),
    )


def _twins(nets: Any, config: Any, how: Arithmetic) -> Twins:
    blueprint, spec, size, twins = nets.team.blueprint, nets.team.spec, config.batch_size, config.critics
    layers = normed_tables(config.critic_widths(blueprint))
    inputs = blueprint.feature_columns[-1].stop + spec.action
    widest = max(*config.critic_hidden, config.atoms)
    return Twins(
        critic=trained(nets.weights["critic"]),
        layers=layers.reshape(len(spec.agents), twins, *layers.shape[1:]),
        running=nets.running.numpy(),
        statistics=nets.running[0].numpy().copy(),
        tape=aligned_zeros((twins, layers.shape[1], 2, widest * 2 * size)),
        probs=aligned_zeros((4, twins, config.atoms, size)),
        mean=aligned_zeros((2, twins, size)),
        error=aligned_zeros((twins, size)),
        slope=aligned_zeros((twins, spec.action, size)),
        room=aligned_zeros((twins, size)),
        joint=aligned_zeros((inputs, 2 * size)),
        single=aligned_zeros((inputs, size)),
        priority=aligned_zeros(size),
        loss=aligned_zeros(1),
        board=new_board(notes=2),
        how=how,
    )
