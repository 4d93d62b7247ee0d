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
from erl.kernels.sac import burst
from erl.kernels.sac_state import Critics, Policy, Room, Rule, Work
from erl.replay import Replay


class NumbaEngine:
    name = "numba"

    def __init__(self, learner: Any) -> None:
        nets, config = learner.nets, learner.config
        self._penalty = config.logit_penalty
        bfloat16 = config.precision == "bfloat16"
        blas = config.threads > 1
        policies = (_policy(nets, config, new_arithmetic(blas, bfloat16)) for _ in range(2))
        rooms = (_room(nets, config, new_arithmetic(blas, bfloat16)) for _ in range(3))
        self._work = Work(_critics(nets, config), *policies, *rooms, new_board(notes=2))  # type: ignore[call-arg, arg-type]
        self._teacher = learner.teacher
        self._assistant = Assistant(self._work.board)
        self._inputs = Inputs(learner, np.array(config.horizons()))

    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        inputs = self._inputs.of(replay, Rule, now, penalty=self._penalty)
        if now.imitation:
            self._work.policy.teacher[:] = self._teacher.genome()
        run = partial(burst, self._work, *inputs, tuple(draws), actor_only)
        with announcing("the learner"), self._assistant.helping(partial(run, True)):
            run(False)
        return float(np.square(self._work.critics.error).mean())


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
        teacher=aligned_zeros(len(actor.params)),
        action=aligned_zeros((spec.action, size)),
        excess=aligned_zeros((len(spec.agents), 2, size)),
        room=aligned_zeros((5, spec.action, size)),
        spare=aligned_zeros(max(len(actor.params), len(deviation.params))),
    )


def _critics(nets: Any, config: Any) -> Critics:
    agents, size = len(nets.team.spec.agents), config.batch_size
    layers = normed_tables(config.critic_widths(nets.team.blueprint))
    return Critics(
        trained=trained(nets.weights["critic"]),
        layers=layers.reshape(agents, config.critics, *layers.shape[1:]),
        running=nets.running.numpy(),
        statistics=nets.running.numpy().copy(),
        target=aligned_zeros((agents, config.atoms, size)),
        error=aligned_zeros((agents, config.critics, size)),
        priority=aligned_zeros(size),
    )


def _room(nets: Any, config: Any, how: Arithmetic) -> Room:
    action, size, twins = nets.team.spec.action, config.batch_size, config.critics
    widest = max(*config.critic_hidden, config.atoms)
    return Room(
        x=aligned_zeros((twins, nets.team.blueprint.state_width + action, size)),
        tape=aligned_zeros((twins, len(config.critic_hidden) + 1, 2, widest * size)),
        statistics=nets.running[0].numpy().copy(),
        probs=aligned_zeros((twins, config.atoms, size)),
        mean=aligned_zeros((twins, size)),
        weight=aligned_zeros((twins, size)),
        spare=aligned_zeros(widest * action),
        blas=how.blas,
        pairs=aligned_zeros((twins, len(how.pairs))),
    )
