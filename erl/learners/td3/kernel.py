"""Many TD3 updates in one call, which releases the GIL and allocates nothing.

`reference.py` is the same algorithm in PyTorch, and the place to read it first.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.compiler import announcing, entry_kernel, stage
from erl.kernels.heads import centre_branches, choose, choose_backward
from erl.kernels.layout import (
    ACTION_START,
    ACTION_STOP,
    TeamLayout,
    action_input,
    critic_input,
    mlp_tables,
    own_features,
    place,
)
from erl.kernels.mlp import Tape, backward, forward, new_tape
from erl.kernels.optimiser import adamw, clip_gradient, polyak
from erl.kernels.products import aligned_zeros, new_arithmetic
from erl.kernels.sampling import (
    NEXT_BY_TARGET,
    NOW,
    Memory,
    Minibatch,
    Sampler,
    reprioritise,
    sample,
)
from erl.kernels.trained_encoder import (
    Encoders,
    encode_batch,
    move_target,
    pass_back,
    step_encoders,
)
from erl.learners.actor_critic import Draws
from erl.learners.td3.config import TD3Config, TD3Schedules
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
from erl.nets.weights import Networks, Weights
from erl.replay import Replay


class Net(NamedTuple):
    """All the team's actors, or all its critics."""

    params: np.ndarray
    target: np.ndarray
    moments: np.ndarray
    steps: np.ndarray  # [1]: Adam's count
    grads: np.ndarray
    layers: np.ndarray  # [N, layers, 5] for actors, [N * critics, layers, 5] for critics
    tape: Tape


class TD3Rule(NamedTuple):
    """The learner's settings as they stand for one burst."""

    sampling: Sampler
    huber: float
    central: bool
    normalise_gradient: bool
    penalty: float
    actor_lr: float
    critic_lr: float
    encoder_lr: float
    weight_decay: float
    gradient_clip: float
    actor_period: int
    target_period: int
    tau: float


class TD3Work(NamedTuple):
    action: np.ndarray  # [action, B]
    joined: np.ndarray  # [features + action, B]: a critic's input
    target: np.ndarray  # [B]
    error: np.ndarray  # [B]
    grad: np.ndarray  # [action, B]
    grads: np.ndarray  # [actor parameters]: one agent's part, where agents share an actor
    loss: np.ndarray  # [1]


class CompiledTD3:
    """The engine that hands the learner's tensors to `burst`."""

    name = "numba"

    def __init__(self, nets: Networks, config: TD3Config) -> None:
        blueprint, spec, size = nets.team.blueprint, nets.team.spec, config.batch_size
        critics = mlp_tables(config.critic_widths(blueprint), config.critic_activation, config.critic_layer_norm)
        self._team, self._config = nets.team, config
        self._actor = _net(nets.weights["actor"], actor_tables(blueprint), config)
        self._critic = _net(nets.weights["critic"], critics, config)
        self._layout = layout_of(blueprint)
        self._encoders = replay_encoders(nets, config, config.n_step, self._actor.tape.how)
        self._batch = batch_for(blueprint, np.full(size, config.n_step))
        self._work = TD3Work(
            action=aligned_zeros((spec.action, size)),
            joined=aligned_zeros((blueprint.state_width + spec.action, size)),
            target=aligned_zeros(size),
            error=aligned_zeros(size),
            grad=aligned_zeros((spec.action, size)),
            grads=aligned_zeros(len(nets.team.genome)),
            loss=aligned_zeros(1),
        )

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
        inputs = memory_of(replay, self._team), self._layout, rule, self._batch
        with announcing("the learner"):
            burst(self._actor, self._critic, self._encoders, *inputs, self._work, *plan.arrays, plan.actor_only)
        return self._work.loss.tolist()


def _net(weights: Weights, layers: np.ndarray, config: TD3Config) -> Net:
    return Net(*trained(weights), layers, new_tape(layers, config.batch_size, new_arithmetic(blas=config.threads > 1)))


@entry_kernel
def burst(
    actor: Net,
    critic: Net,
    encoders: Encoders | None,
    memory: Memory,
    layout: TeamLayout,
    rule: TD3Rule,
    batch: Minibatch,
    work: TD3Work,
    uniform: np.ndarray,
    target_noise: np.ndarray,
    actor_noise: np.ndarray,
    actor_only: bool,
) -> None:
    """uniform: [updates, draws]; target_noise, actor_noise: [updates, action, B]."""
    for u in range(len(uniform)):
        sample(memory, layout, rule.sampling, uniform[u], batch)
        encode_batch(encoders, memory, layout, batch, np.intp(NOW))
        if not actor_only:
            encode_batch(encoders, memory, layout, batch, np.intp(NEXT_BY_TARGET))
            _critic_gradient(actor, critic, encoders, layout, rule, batch, work, target_noise[u])
            step_encoders(encoders, batch, rule.encoder_lr, rule.weight_decay, rule.gradient_clip)
            _descend(critic, rule.critic_lr, rule)
            if len(memory.tree):
                reprioritise(
                    memory.tree, memory.peak, batch.rows, work.error, rule.sampling.alpha, rule.sampling.epsilon
                )
        if actor_only or critic.steps[0] % rule.actor_period == 0:
            _actor_gradient(actor, critic, layout, rule, batch, work, actor_noise[u])
            _descend(actor, rule.actor_lr, rule)
        if not actor_only and critic.steps[0] % rule.target_period == 0:
            polyak(actor.target, actor.params, rule.tau)
            polyak(critic.target, critic.params, rule.tau)
            move_target(encoders, rule.tau)


@stage
def _descend(net: Net, lr: float, rule: TD3Rule) -> None:
    net.steps[0] += 1
    first, second = net.moments[0], net.moments[1]
    clip_gradient(net.grads, rule.gradient_clip)
    adamw(net.params, net.grads, first, second, net.steps[0], lr, rule.weight_decay)


@stage
def _critic_gradient(
    actor: Net,
    critic: Net,
    encoders: Encoders | None,
    layout: TeamLayout,
    rule: TD3Rule,
    batch: Minibatch,
    work: TD3Work,
    noise: np.ndarray,
) -> None:
    agents, size = len(layout.agents), len(batch.rows)
    twins = len(critic.layers) // agents
    for agent in range(agents):
        start, stop = layout.agents[agent, ACTION_START], layout.agents[agent, ACTION_STOP]
        raw = forward(
            actor.target, actor.layers[agent], own_features(batch.features[NEXT_BY_TARGET], layout, agent), actor.tape
        )
        choose(raw, noise[start:stop], batch.mask[1, start:stop], layout.branch_stop, start, work.action[start:stop])
        for j in range(start, stop):
            for b in range(size):
                work.action[j, b] *= batch.acting[1, agent, b]
    for b in range(size):
        work.error[b] = 0
    loss, huber = f32(0), f32(rule.huber)
    for agent in range(agents):
        x = critic_input(
            batch.features[NEXT_BY_TARGET], work.action, layout, agent, rule.central, work.joined, np.intp(0)
        )
        for twin in range(twins):
            q = forward(critic.target, critic.layers[agent * twins + twin], x, critic.tape)
            for b in range(size):
                work.target[b] = min(work.target[b], q[0, b]) if twin else q[0, b]
        x = critic_input(batch.features[NOW], batch.action, layout, agent, rule.central, work.joined, np.intp(0))
        for twin in range(twins):
            layers = critic.layers[agent * twins + twin]
            q = forward(critic.params, layers, x, critic.tape)
            for b in range(size):
                target = batch.reward[agent, b] + batch.discount[agent, b] * work.target[b]
                error = (q[0, b] - target) * batch.acting[0, agent, b]
                work.error[b] += abs(error) / f32(len(critic.layers))
                work.grad[0, b] = min(max(error, -huber), huber) * batch.weight[b] / f32(size)
                loss += error * error
            grad = backward(critic.params, layers, x, critic.tape, work.grad[:1], critic.grads)
            seen = batch.grad if rule.central else own_features(batch.grad, layout, agent)
            pass_back(encoders, critic.params, layers, grad, seen)
    work.loss[0] = loss / (size * len(critic.layers))


@entry_kernel  # compiled on its own, it rounds its sums as in stored runs, which their seeds then repeat
def _actor_gradient(
    actor: Net, critic: Net, layout: TeamLayout, rule: TD3Rule, batch: Minibatch, work: TD3Work, noise: np.ndarray
) -> None:
    agents, size = len(layout.agents), len(batch.rows)
    for agent in range(agents):
        start, stop = layout.agents[agent, ACTION_START], layout.agents[agent, ACTION_STOP]
        features, mask = own_features(batch.features[NOW], layout, agent), batch.mask[0, start:stop]
        acting, layers = batch.acting[0, agent], critic.layers[agent * (len(critic.layers) // agents)]
        raw = forward(actor.params, actor.layers[agent], features, actor.tape)
        place(batch.action, work.action, np.intp(0))
        choose(raw, noise[start:stop], mask, layout.branch_stop, start, work.action[start:stop])

        x = critic_input(batch.features[NOW], work.action, layout, agent, rule.central, work.joined, np.intp(0))
        forward(critic.params, layers, x, critic.tape)
        for b in range(size):
            work.grad[0, b] = -acting[b]
        slope = backward(critic.params, layers, x, critic.tape, work.grad[:1], critic.grads[:0])
        first = action_input(layout, agent, rule.central)
        grad = work.grad[: stop - start]
        place(slope[first : first + len(grad)], grad, np.intp(0))
        centre_branches(grad, layout.branch_stop, start)

        scale = f32(1)
        if rule.normalise_gradient:
            total = f32(0)
            for j in range(len(grad)):
                for b in range(size):
                    total += abs(grad[j, b])
            scale /= total / f32(grad.size) + f32(1e-12)
        choose_backward(raw, noise[start:stop], mask, layout.branch_stop, start, grad)
        for j in range(len(grad)):
            for b in range(size):
                grad[j, b] = (grad[j, b] * scale + f32(2 * rule.penalty) * raw[j, b] * acting[b]) / f32(size)

        grads = work.grads if agent else actor.grads
        if agents > 1:
            for i in range(len(grads)):
                grads[i] = 0
        backward(actor.params, actor.layers[agent], features, actor.tape, grad, grads)
        if agent:
            for i in range(len(grads)):
                actor.grads[i] += grads[i]
