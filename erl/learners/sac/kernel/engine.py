"""Hands SAC's own tensors, as arrays, to its kernel, and gives each thread its scratch."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from erl.kernels.board import new_board
from erl.kernels.compiler import announcing
from erl.kernels.layout import mlp_tables
from erl.kernels.mlp import INPUTS, OUTPUTS, new_tape
from erl.kernels.products import aligned_zeros, new_arithmetic
from erl.kernels.soap import PLAIN, SoapArrays
from erl.learners.actor_critic import Draws
from erl.learners.assistants import Assistants
from erl.learners.learner import Teacher
from erl.learners.sac.config import SACConfig, SACSchedules
from erl.learners.sac.kernel.burst import burst
from erl.learners.sac.kernel.state import (
    CriticPass,
    Critics,
    Drawn,
    PolicyNetworks,
    PolicyPass,
    SACRule,
    Scratch,
    Shards,
    Shared,
)
from erl.learners.sac.networks import SACNetworks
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
from erl.replay import Replay


class CompiledSAC:
    """`teacher` gives whom it imitates."""

    name = "numba"

    def __init__(self, nets: SACNetworks, config: SACConfig, teacher: Callable[[], Teacher]) -> None:
        blueprint, size = nets.team.blueprint, config.batch_size
        policy, critics = _policy(nets, config), _critics(nets)
        drawn = Drawn(rows=np.zeros(size, np.int64), weight=np.ones(size, np.float32), priority=aligned_zeros(size))
        self._team, self._config, self._teacher = nets.team, config, teacher
        self._layout = layout_of(blueprint)
        self._shared = Shared(policy, critics, _shards(policy, critics, config), drawn, new_board(notes=2))
        self._assistants = Assistants(self._shared.board)
        threads = min(config.shards, 1 + self._assistants.most)
        self._scratches = [_scratch(blueprint, policy, critics, config) for _ in range(threads)]
        self._encoders = [replay_encoders(nets, config, max(config.n_step), own.critics.how) for own in self._scratches]

    def burst(self, replay: Replay, now: SACSchedules, plan: Draws) -> Sequence[float]:
        teacher = self._teacher() if now.imitation else None
        if teacher is not None:
            self._shared.policy.teacher[:] = teacher.genome()
        for encoders in self._encoders:
            prepare(encoders, self._team, teacher)
        rule = self._rule(replay, now, draws=plan.uniform.shape[1])
        inputs = memory_of(replay, self._team), self._layout, rule, plan.arrays, plan.actor_only
        threads = zip(self._scratches, self._encoders, strict=True)
        lead, *others = (partial(burst, self._shared, scratch, own, *inputs) for scratch, own in threads)
        with announcing("the learner"), self._assistants.helping([partial(other, True) for other in others]):
            lead(False)
        return [float(np.square(self._shared.shards.error).mean())]

    def _rule(self, replay: Replay, now: SACSchedules, draws: int) -> SACRule:
        config = self._config
        return SACRule(
            sampling=sampler_of(replay, now, draws),
            central=config.critic_view == "central",
            pessimism=config.pessimism,
            actor_pessimism=config.actor_pessimism,
            entropy=now.entropy,
            choice_entropy=config.choice_entropy,
            logit_penalty=config.logit_penalty,
            imitation=now.imitation,
            actor_lr=now.actor_lr,
            critic_lr=now.critic_lr,
            encoder_lr=now.encoder_lr,
            temperature_lr=now.temperature_lr,
            weight_decay=config.weight_decay,
            gradient_clip=config.gradient_clip,
            actor_period=config.actor_period,
            tau=config.tau,
            averaging=now.averaging,
            rate_gain=now.rate_gain,
        )


def _policy(nets: SACNetworks, config: SACConfig) -> PolicyNetworks:
    blueprint = nets.team.blueprint
    return PolicyNetworks(
        encoder=trained(nets.weights["encoder"]),
        actor=trained(nets.weights["actor"]),
        actor_layers=actor_tables(blueprint),
        deviation=trained(nets.weights["deviation"]),
        deviation_layers=mlp_tables(config.deviation_widths(blueprint), "relu", False)[blueprint.actor_of],
        temperature=trained(nets.weights["temperature"]),
        teacher=aligned_zeros(len(nets.team.genome)),
    )


def _critics(nets: SACNetworks) -> Critics:
    return Critics(
        trained=trained(nets.weights["critic"]),
        layers=nets.critic_layers,
        running=nets.running.numpy(),
        reward_rate=nets.reward_rate.numpy(),
        soap=SoapArrays(nets.soap.places, nets.soap.squares.numpy()),
    )


def _shards(policy: PolicyNetworks, critics: Critics, config: SACConfig) -> Shards:
    count, agents = config.shards, len(critics.layers)
    return Shards(
        actor=aligned_zeros((count, len(policy.actor.params))),
        encoder=aligned_zeros((count, len(policy.encoder.params))),
        deviation=aligned_zeros((count, len(policy.deviation.params))),
        temperature=aligned_zeros((count, len(policy.temperature.params))),
        critic=aligned_zeros((count, len(critics.trained.params))),
        statistics=np.stack([critics.running] * count),
        error=aligned_zeros((count, agents, config.critics, config.batch_size // count)),
        targets=aligned_zeros((count, agents, 2)),
    )


def _scratch(blueprint: Blueprint, policy: PolicyNetworks, critics: Critics, config: SACConfig) -> Scratch:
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
    batch = batch_for(blueprint, config.n_steps()[:: config.shards].copy())
    return Scratch(batch, policy_pass, critic_pass, matrices=aligned_zeros((2, largest)))
