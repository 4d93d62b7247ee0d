"""Many TD3 updates in one call, which releases the GIL and allocates nothing.

`reference.py` is the same algorithm in PyTorch, and the place to read it first. A large batch has two shards, whose
gradients any thread may compute. They are summed in order, so the result is the same on one thread.
"""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.board import NOTES, claim, finish, is_done, is_open, post
from erl.kernels.compiler import entry_kernel, stage
from erl.kernels.heads import centre_branches, choose, choose_backward
from erl.kernels.layout import (
    ACTION_START,
    ACTION_STOP,
    TeamLayout,
    action_input,
    critic_input,
    own_features,
    place,
)
from erl.kernels.mlp import Tape, add, backward, forward
from erl.kernels.optimiser import Trained, descend, polyak
from erl.kernels.sampling import (
    NEXT_BY_TARGET,
    NOW,
    Memory,
    Minibatch,
    Sampler,
    draw,
    gather_shard,
    reprioritise,
    take_shard,
)
from erl.kernels.trained_encoder import (
    Encoders,
    encode_batch,
    move_target,
    pass_back,
    step_encoders,
)

_CRITICS, _ACTORS = range(2)
_PHASE, _UPDATE = NOTES, NOTES + 1


class Net(NamedTuple):
    """All the team's actors, or all its critics."""

    trained: Trained
    layers: np.ndarray  # [N, layers, 6] for actors, [N * critics, layers, 6] for critics
    grads: np.ndarray  # [shards, D]: the first is `trained.grads`


class Shared(NamedTuple):
    """What all threads work on."""

    actor: Net
    critic: Net
    rows: np.ndarray  # [B]
    weight: np.ndarray  # [B]
    error: np.ndarray  # [B]
    loss: np.ndarray  # [shards]
    board: np.ndarray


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


class Scratch(NamedTuple):
    """One thread's room, for the S rows of a shard."""

    batch: Minibatch
    actor_tape: Tape
    critic_tape: Tape
    noise: np.ndarray  # [action, S]
    action: np.ndarray  # [action, S]
    joined: np.ndarray  # [features + action, S]: a critic's input
    target: np.ndarray  # [S]
    error: np.ndarray  # [S]
    grad: np.ndarray  # [action, S]
    grads: np.ndarray  # [actor parameters]: one agent's part, where agents share an actor


@entry_kernel
def burst(
    shared: Shared,
    work: Scratch,
    encoders: Encoders | None,
    memory: Memory,
    layout: TeamLayout,
    rule: TD3Rule,
    draws: tuple[np.ndarray, ...],
    actor_only: bool,
    assists: bool,
) -> None:
    """draws: uniform numbers [updates, draws], and the noise of the targets and of the actors [updates, action, B].

    A call that `assists` is another thread's.
    """
    board, actor, critic = shared.board, shared.actor.trained, shared.critic.trained
    if assists:
        while is_open(board):
            _take_a_shard(shared, work, encoders, memory, layout, rule, draws, actor_only)
        return
    for update in range(len(draws[0])):
        draw(memory, rule.sampling, draws[0][update], shared.rows, shared.weight)
        trains_actors = actor_only or (critic.steps[0] + 1) % rule.actor_period == 0
        for phase in range(_ACTORS if actor_only else _CRITICS, _ACTORS + trains_actors):
            board[_PHASE], board[_UPDATE] = phase, update
            post(board, len(shared.loss))
            while not is_done(board):
                _take_a_shard(shared, work, encoders, memory, layout, rule, draws, actor_only)
            if phase == _CRITICS:
                step_encoders(encoders, work.batch, rule.encoder_lr, rule.weight_decay, rule.gradient_clip)
                _descend(shared.critic, rule.critic_lr, rule)
            else:
                _descend(shared.actor, rule.actor_lr, rule)
        if len(memory.tree) and not actor_only:
            reprioritise(
                memory.tree, memory.peak, shared.rows, shared.error, rule.sampling.alpha, rule.sampling.epsilon
            )
        if not actor_only and critic.steps[0] % rule.target_period == 0:
            polyak(actor.target, actor.params, rule.tau)
            polyak(critic.target, critic.params, rule.tau)
            move_target(encoders, rule.tau)


@stage
def _take_a_shard(
    shared: Shared,
    work: Scratch,
    encoders: Encoders | None,
    memory: Memory,
    layout: TeamLayout,
    rule: TD3Rule,
    draws: tuple[np.ndarray, ...],
    actor_only: bool,
) -> None:
    shard, shards = claim(shared.board), len(shared.loss)
    if shard < 0:
        return
    phase, update = shared.board[_PHASE], shared.board[_UPDATE]
    if phase == _CRITICS or actor_only or shards > 1:  # else the critics' phase has left it there
        gather_shard(memory, layout, rule.sampling, shared.rows, shared.weight, shard, work.batch)
        encode_batch(encoders, memory, layout, work.batch, np.intp(NOW))
    if phase == _CRITICS:
        take_shard(draws[1][update], shard, work.noise)
        encode_batch(encoders, memory, layout, work.batch, np.intp(NEXT_BY_TARGET))
        _critic_gradient(shared, shard, work, encoders, layout, rule)
    else:
        take_shard(draws[2][update], shard, work.noise)
        _actor_gradient(shared, shard, work, layout, rule)
    finish(shared.board)


@stage
def _descend(net: Net, lr: float, rule: TD3Rule) -> None:
    for shard in range(1, len(net.grads)):
        add(net.grads[shard], net.trained.grads)
    descend(net.trained, lr, rule.weight_decay, rule.gradient_clip)


@stage
def _critic_gradient(
    shared: Shared, shard: int, work: Scratch, encoders: Encoders | None, layout: TeamLayout, rule: TD3Rule
) -> None:
    actor, critic, batch, noise = shared.actor, shared.critic, work.batch, work.noise
    agents, size, whole = len(layout.agents), len(batch.rows), len(shared.rows)
    twins = len(critic.layers) // agents
    for agent in range(agents):
        start, stop = layout.agents[agent, ACTION_START], layout.agents[agent, ACTION_STOP]
        raw = forward(
            actor.trained.target,
            actor.layers[agent],
            own_features(batch.features[NEXT_BY_TARGET], layout, agent),
            work.actor_tape,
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
            q = forward(critic.trained.target, critic.layers[agent * twins + twin], x, work.critic_tape)
            for b in range(size):
                work.target[b] = min(work.target[b], q[0, b]) if twin else q[0, b]
        x = critic_input(batch.features[NOW], batch.action, layout, agent, rule.central, work.joined, np.intp(0))
        for twin in range(twins):
            layers = critic.layers[agent * twins + twin]
            q = forward(critic.trained.params, layers, x, work.critic_tape)
            for b in range(size):
                target = batch.reward[agent, b] + batch.discount[agent, b] * work.target[b]
                error = (q[0, b] - target) * batch.acting[0, agent, b]
                work.error[b] += abs(error) / f32(len(critic.layers))
                work.grad[0, b] = min(max(error, -huber), huber) * batch.weight[b] / f32(whole)
                loss += error * error
            grad = backward(critic.trained.params, layers, x, work.critic_tape, work.grad[:1], critic.grads[shard])
            seen = batch.grad if rule.central else own_features(batch.grad, layout, agent)
            pass_back(encoders, critic.trained.params, layers, grad, seen)
    shared.loss[shard] = loss / (size * len(critic.layers))
    for b in range(size):
        shared.error[shard + b * len(shared.loss)] = work.error[b]


@entry_kernel  # compiled on its own, it rounds its sums as in stored runs, which their seeds then repeat
def _actor_gradient(shared: Shared, shard: int, work: Scratch, layout: TeamLayout, rule: TD3Rule) -> None:
    actor, critic, batch, noise = shared.actor, shared.critic, work.batch, work.noise
    agents, size, whole = len(layout.agents), len(batch.rows), len(shared.rows)
    for agent in range(agents):
        start, stop = layout.agents[agent, ACTION_START], layout.agents[agent, ACTION_STOP]
        features, mask = own_features(batch.features[NOW], layout, agent), batch.mask[0, start:stop]
        acting, layers = batch.acting[0, agent], critic.layers[agent * (len(critic.layers) // agents)]
        raw = forward(actor.trained.params, actor.layers[agent], features, work.actor_tape)
        place(batch.action, work.action, np.intp(0))
        choose(raw, noise[start:stop], mask, layout.branch_stop, start, work.action[start:stop])

        x = critic_input(batch.features[NOW], work.action, layout, agent, rule.central, work.joined, np.intp(0))
        forward(critic.trained.params, layers, x, work.critic_tape)
        for b in range(size):
            work.grad[0, b] = -acting[b]
        slope = backward(critic.trained.params, layers, x, work.critic_tape, work.grad[:1], work.grads[:0])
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
                grad[j, b] = (grad[j, b] * scale + f32(2 * rule.penalty) * raw[j, b] * acting[b]) / f32(whole)

        grads = work.grads if agent else actor.grads[shard]
        if agents > 1:
            for i in range(len(grads)):
                grads[i] = 0
        backward(actor.trained.params, actor.layers[agent], features, work.actor_tape, grad, grads)
        if agent:
            for i in range(len(grads)):
                actor.grads[shard, i] += grads[i]
