"""Many DQN updates of one agent in one call.

`erl.learners.dqn` is the same algorithm in PyTorch, and the place to read it first.
"""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.compiler import entry_kernel, kernel, stage
from erl.kernels.heads import centre_branches, choose
from erl.kernels.layout import Layout
from erl.kernels.mlp import backward, forward
from erl.kernels.optimiser import descend, polyak
from erl.kernels.sampling import Batch, Memory, reprioritise, sample
from erl.kernels.trained_mlp import TrainedMlp


class Rule(NamedTuple):
    """The learner's settings as they stand for one burst."""

    gamma: float
    reward_scale: float
    own: int
    alpha: float
    beta: float
    epsilon: float
    double: bool
    dueling: bool
    lr: float
    actor_lr: float
    gradient_clip: float
    target_period: int
    tau: float


class Work(NamedTuple):
    best: np.ndarray  # [action, B]: one-hot
    no_noise: np.ndarray  # [action, B]
    grad: np.ndarray  # [action, B]
    value_grad: np.ndarray  # [1, B]
    target: np.ndarray  # [B]
    error: np.ndarray  # [B]
    loss: np.ndarray  # [1]


@entry_kernel
def burst(
    actor: TrainedMlp,
    value: TrainedMlp,
    memory: Memory,
    layout: Layout,
    rule: Rule,
    batch: Batch,
    work: Work,
    uniform: np.ndarray,
    branches: int,
) -> None:
    """uniform: [updates, B]."""
    for u in range(len(uniform)):
        sample(memory, layout, rule, uniform[u], batch)
        _target(actor, value, layout, rule, batch, work, branches)
        _gradients(actor, value, layout, rule, batch, work, branches)
        if len(memory.tree):
            reprioritise(memory.tree, memory.peak, batch.rows, work.error, rule.alpha, rule.epsilon)
        for trained, lr in (actor.trained, rule.actor_lr), (value.trained, rule.lr):
            descend(trained, lr, np.float64(0), rule.gradient_clip)
            if trained.steps[0] % rule.target_period == 0:
                polyak(trained.target, trained.params, rule.tau)


@kernel
def _q_values(
    actor: TrainedMlp, value: TrainedMlp, of_target: np.bool_, x: np.ndarray, layout: Layout, dueling: bool
) -> np.ndarray:
    """[action, B], on the actor's tape. Its last layer is linear, so the backward pass doesn't read them."""
    q = forward(actor.trained.target if of_target else actor.trained.params, actor.layers, x, actor.tape)
    if dueling:
        worth = forward(value.trained.target if of_target else value.trained.params, value.layers, x, value.tape)
        centre_branches(q, layout.branch_stop, np.intp(0))
        for j in range(len(q)):
            for b in range(q.shape[1]):
                q[j, b] += worth[0, b]
    return q


@stage
def _target(
    actor: TrainedMlp, value: TrainedMlp, layout: Layout, rule: Rule, batch: Batch, work: Work, branches: int
) -> None:
    later, allowed = batch.features[1], batch.mask[1]
    if rule.double:
        ranks = forward(actor.trained.params, actor.layers, later, actor.tape)
        choose(ranks, work.no_noise, allowed, layout.branch_stop, np.intp(0), work.best)
    q = _q_values(actor, value, np.bool_(True), later, layout, rule.dueling)
    if not rule.double:
        choose(q, work.no_noise, allowed, layout.branch_stop, np.intp(0), work.best)
    for b in range(q.shape[1]):
        work.target[b] = batch.reward[0, b]
    for j in range(len(q)):
        for b in range(q.shape[1]):
            work.target[b] += batch.discount[0, b] * work.best[j, b] * q[j, b] / f32(branches)


@stage
def _gradients(
    actor: TrainedMlp, value: TrainedMlp, layout: Layout, rule: Rule, batch: Batch, work: Work, branches: int
) -> None:
    x, size = batch.features[0], len(batch.rows)
    q = _q_values(actor, value, np.bool_(False), x, layout, rule.dueling)
    work.loss[0] = 0
    for b in range(size):
        work.error[b] = work.value_grad[0, b] = 0
    for j in range(len(q)):
        for b in range(size):
            error = (q[j, b] - work.target[b]) * batch.action[j, b]
            work.grad[j, b] = min(max(error, f32(-1)), f32(1)) * batch.weight[b] / f32(size * branches)
            work.value_grad[0, b] += work.grad[j, b]
            work.error[b] += abs(error) / f32(branches)
            work.loss[0] += error * error / f32(size * branches)
    if rule.dueling:
        centre_branches(work.grad, layout.branch_stop, np.intp(0))
        backward(value.trained.params, value.layers, x, value.tape, work.value_grad, value.trained.grads)
    backward(actor.trained.params, actor.layers, x, actor.tape, work.grad, actor.trained.grads)
