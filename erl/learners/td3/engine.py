"""Hands TD3's own tensors, as arrays, to its kernel, and gives each thread its scratch."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from erl.kernels.board import new_board
from erl.kernels.compiler import announcing
from erl.kernels.layout import (
    mlp_tables,
)
from erl.kernels.mlp import new_tape
from erl.kernels.products import aligned_zeros, new_arithmetic
from erl.learners.actor_critic import Draws
from erl.learners.assistants import Assistants
from erl.learners.td3.config import TD3Config, TD3Schedules
from erl.learners.td3.kernel import Net, Scratch, Shared, TD3Rule, burst
from erl.learners.views import (
    actor_tables,
    batch_for,
    layout_of,
    memory_of,
    prepare,
    replay_encoders,
    sampler_of,
    trained,
)
from erl.nets.blueprint import Blueprint
from erl.nets.weights import Networks, Weights
from erl.replay import Replay

_LEAST_TO_HALVE = 96  # rows


class CompiledTD3:
    """The engine that hands the learner's tensors to `burst`."""

    name = "numba"

    def __init__(self, nets: Networks, config: TD3Config) -> None:
        blueprint, size = nets.team.blueprint, config.batch_size
        critics = mlp_tables(config.critic_widths(blueprint), config.critic_activation, config.critic_layer_norm)
        shards = _shards(config, blueprint)
        self._team, self._config = nets.team, config
        self._layout = layout_of(blueprint)
        self._shared = Shared(
            actor=_net(nets.weights["actor"], actor_tables(blueprint), shards),
            critic=_net(nets.weights["critic"], critics, shards),
            rows=np.zeros(size, np.int64),
            weight=np.ones(size, np.float32),
            error=aligned_zeros(size),
            loss=aligned_zeros(shards),
            board=new_board(notes=2),
        )
        self._assistants = Assistants(self._shared.board)
        self._scratches = [_scratch(self._shared, blueprint, config) for _ in range(shards)]
        self._encoders = replay_encoders(nets, config, config.n_step, self._scratches[0].actor_tape.how)

    def burst(self, replay: Replay, now: TD3Schedules, plan: Draws) -> Sequence[float]:
        config = self._config
        rule = TD3Rule(
            sampling=sampler_of(replay, now, plan.uniform.shape[1]),
            huber=config.huber or math.inf,
            central=config.critic_view == "central",
            normalise_gradient=config.normalise_gradient,
            penalty=now.penalty,
            actor_lr=now.actor_lr,
            critic_lr=now.critic_lr,
            encoder_lr=now.encoder_lr,
            weight_decay=config.weight_decay,
            gradient_clip=config.gradient_clip,
            actor_period=config.actor_period,
            target_period=config.target_period,
            tau=config.tau,
        )
        prepare(self._encoders, self._team)
        inputs = self._encoders, memory_of(replay, self._team), self._layout, rule, plan.arrays, plan.actor_only
        lead, *others = (partial(burst, self._shared, scratch, *inputs) for scratch in self._scratches)
        with announcing("the learner"), self._assistants.helping([partial(other, True) for other in others]):
            lead(False)
        return [float(self._shared.loss.mean())]


def _shards(config: TD3Config, blueprint: Blueprint) -> int:
    """An encoder and a normalised gradient each need the whole batch at once."""
    needs_whole = blueprint.has_encoder or config.normalise_gradient
    return 1 if needs_whole or config.batch_size % 2 or config.batch_size < _LEAST_TO_HALVE else 2


def _net(weights: Weights, layers: np.ndarray, shards: int) -> Net:
    grads = aligned_zeros((shards, len(weights.params)))
    return Net(trained(weights)._replace(grads=grads[0]), layers, grads)


def _scratch(shared: Shared, blueprint: Blueprint, config: TD3Config) -> Scratch:
    size, actions = config.batch_size // len(shared.loss), blueprint.spec.action
    how = new_arithmetic(blas=config.threads > 1)
    return Scratch(
        batch=batch_for(blueprint, np.full(size, config.n_step)),
        actor_tape=new_tape(shared.actor.layers, size, how),
        critic_tape=new_tape(shared.critic.layers, size, how),
        noise=aligned_zeros((actions, size)),
        action=aligned_zeros((actions, size)),
        joined=aligned_zeros((blueprint.state_width + actions, size)),
        target=aligned_zeros(size),
        error=aligned_zeros(size),
        grad=aligned_zeros((actions, size)),
        grads=aligned_zeros(len(shared.actor.trained.params)),
    )
