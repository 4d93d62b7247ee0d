"""Hands SAC's own tensors, as arrays, to its kernel, and gives each thread its scratch."""

from functools import partial
from typing import Any

import numpy as np

from erl.engines.assistants import Assistants
from erl.engines.compiled import Inputs, actor_tables, batch_for, trained
from erl.engines.pytorch import Draws
from erl.kernels import sac
from erl.kernels.batch_norm import normed_tables
from erl.kernels.board import new_board
from erl.kernels.compiler import announcing
from erl.kernels.layout import mlp_tables
from erl.kernels.mlp import INPUTS, OUTPUTS, new_tape
from erl.kernels.products import aligned_zeros, new_arithmetic
from erl.kernels.sac_state import CriticPass, Critics, Drawn, Policy, PolicyPass, Rule, Scratch, Shards, Shared
from erl.kernels.soap import PLAIN, Soap
from erl.nets.blueprint import Blueprint
from erl.replay import Replay


class CompiledSAC:
    name = "numba"

    def __init__(self, learner: Any) -> None:
        nets, config, size = learner.nets, learner.config, learner.config.batch_size
        policy, critics = _policy(nets, config), _critics(nets, config)
        drawn = Drawn(rows=np.zeros(size, np.int64), weight=np.ones(size, np.float32), priority=aligned_zeros(size))
        self._shared = Shared(policy, critics, _shards(policy, critics, config), drawn, new_board(notes=2))
        self._scratches = [_scratch(learner.blueprint, policy, critics, config) for _ in range(config.shards)]
        self._teacher = learner.teacher
        self._assistants = Assistants(self._shared.board)
        self._inputs = Inputs(learner)

    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        inputs = *self._inputs.of(replay, Rule, now), tuple(draws), actor_only
        if now.imitation:
            self._shared.policy.teacher[:] = self._teacher.genome()
        lead, *others = (partial(sac.burst, self._shared, scratch, *inputs) for scratch in self._scratches)
        with announcing("the learner"), self._assistants.helping([partial(other, True) for other in others]):
            lead(False)
        return float(np.square(self._shared.shards.error).mean())


def _policy(nets: Any, config: Any) -> Policy:
    blueprint = nets.team.blueprint
    return Policy(
        actor=trained(nets.weights["actor"]),
        actor_layers=actor_tables(blueprint),
        deviation=trained(nets.weights["deviation"]),
        deviation_layers=mlp_tables(config.deviation_widths(blueprint), "relu", False)[blueprint.actor_of],
        temperature=trained(nets.weights["temperature"]),
        teacher=aligned_zeros(len(nets.team.genome)),
    )


def _critics(nets: Any, config: Any) -> Critics:
    layers = normed_tables(config.critic_widths(nets.team.blueprint))
    return Critics(
        trained=trained(nets.weights["critic"]),
        layers=layers.reshape(-1, config.critics, *layers.shape[1:]),
        running=nets.running.numpy(),
        reward_rate=nets.reward_rate.numpy(),
        soap=Soap(nets.soap.places, nets.soap.squares.numpy()),
    )


def _shards(policy: Policy, critics: Critics, config: Any) -> Shards:
    count, agents = config.shards, len(critics.layers)
    return Shards(
        actor=aligned_zeros((count, len(policy.actor.params))),
        deviation=aligned_zeros((count, len(policy.deviation.params))),
        temperature=aligned_zeros((count, len(policy.temperature.params))),
        critic=aligned_zeros((count, len(critics.trained.params))),
        statistics=np.stack([critics.running] * count),
        error=aligned_zeros((count, agents, config.critics, config.batch_size // count)),
        targets=aligned_zeros((count, agents, 2)),
    )


def _scratch(blueprint: Blueprint, policy: Policy, critics: Critics, config: Any) -> Scratch:
    spec, size, twins = blueprint.spec, config.batch_size // config.shards, config.critics
    how = new_arithmetic(blas=config.threads > 1, bfloat16=config.precision == "bfloat16")
    widest = max(*config.critic_hidden, config.atoms)
    rotated = critics.layers.reshape(-1, 3)[critics.soap.places != PLAIN]
    largest = max((layer[INPUTS] * max(layer[INPUTS], layer[OUTPUTS]) for layer in rotated), default=0)
    policy_pass = PolicyPass(
        actor_tape=new_tape(policy.actor_layers, size, how),
        deviation_tape=new_tape(policy.deviation_layers, size, how),
        noise=aligned_zeros((spec.action, size)),
        action=aligned_zeros((spec.action, size)),
        excess=aligned_zeros((len(spec.agents), 2, size)),
        room=aligned_zeros((6, spec.action, size)),
        spare=aligned_zeros(max(len(policy.actor.params), len(policy.deviation.params))),
    )
    critic_pass = CriticPass(
        x=aligned_zeros((blueprint.state_width + spec.action, size)),
        tape=aligned_zeros((twins, len(config.critic_hidden) + 1, 2, widest * size)),
        statistics=critics.running[0].copy(),
        probs=aligned_zeros((twins, config.atoms, size)),
        mean=aligned_zeros((twins, size)),
        weight=aligned_zeros((twins, size)),
        target=aligned_zeros((config.atoms, size)),
        spare=aligned_zeros(widest * spec.action),
        how=how,
    )
    batch = batch_for(blueprint, config.horizons()[:: config.shards].copy())
    return Scratch(batch, policy_pass, critic_pass, matrices=aligned_zeros((2, largest)))
