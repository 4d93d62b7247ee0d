"""The encoders inside a learner's kernel. Given None for them, each of these compiles to nothing."""

from typing import NamedTuple

import numpy as np

from erl.kernels.compiler import Index, kernel
from erl.kernels.encoder import Pass, encode, encode_backward
from erl.kernels.layout import FEATURE_STOP, TeamLayout, place
from erl.kernels.mlp import INPUTS, OFFSET, add, linear_path
from erl.kernels.optimiser import Trained, descend, polyak
from erl.kernels.products import Arithmetic, as_matrix, product
from erl.kernels.sampling import NEXT_BY_TARGET, NOW, NOW_BY_TEACHER, Memory, Minibatch


class Encoders(NamedTuple):
    trained: Trained
    teacher: np.ndarray  # [D]
    scales: np.ndarray  # [2, 2, vector]: the learner's observation scales, and the teacher's
    sequences: int
    """In a batch. Where each row has a run of its own, as many as there are rows."""
    before: int
    """Steps by which a run begins before its first trained one."""
    now: Pass
    """The one that gradients go back through."""
    others: Pass
    spare: np.ndarray  # [D]
    passed: np.ndarray  # [(features + action) * B]
    how: Arithmetic


@kernel
def encode_batch(encoders: Encoders | None, memory: Memory, layout: TeamLayout, batch: Minibatch, which: Index) -> None:
    """Write `batch.features[which]`."""
    if encoders is not None:
        trained, is_teacher = encoders.trained, which == NOW_BY_TEACHER
        params = encoders.teacher if is_teacher else trained.target if which == NEXT_BY_TARGET else trained.params
        rows = batch.next_rows if which % 2 else batch.rows
        firsts = rows if encoders.sequences == len(rows) else batch.rows[: encoders.sequences]
        work, out = encoders.now if which == NOW else encoders.others, batch.features[which]
        encode(params, encoders.scales[int(is_teacher)], work, memory, firsts, encoders.before, rows, out)
        for_critics = layout.agents[-1, FEATURE_STOP]
        place(batch.features[which % 2, for_critics:], out[for_critics:], np.intp(0))


@kernel
def pass_back(
    encoders: Encoders | None, params: np.ndarray, layers: np.ndarray, grad: np.ndarray, total: np.ndarray
) -> None:
    """Add to `total` [features, B] the gradient of a network's first inputs. `grad` is that of its first product."""
    if encoders is not None:
        weight = as_matrix(params[layers[0, OFFSET] :], len(grad), layers[0, INPUTS])
        product(
            weight, np.bool_(True), grad, as_matrix(encoders.passed, layers[0, INPUTS], grad.shape[1]), encoders.how
        )
        add(encoders.passed, total.reshape(-1))


@kernel
def pass_back_linear_path(
    encoders: Encoders | None, params: np.ndarray, layers: np.ndarray, grad: np.ndarray, total: np.ndarray
) -> None:
    """The same for an actor's linear path. `grad` is that of its outputs."""
    if encoders is not None:
        path = linear_path(params, layers)
        if len(path):
            product(path, np.bool_(True), grad, as_matrix(encoders.passed, len(total), grad.shape[1]), encoders.how)
            add(encoders.passed, total.reshape(-1))


@kernel
def encoder_gradient(encoders: Encoders | None, batch: Minibatch, grads: np.ndarray) -> None:
    """Write `grads` from all that was passed back to `batch.grad`."""
    if encoders is not None:
        encode_backward(encoders.trained.params, encoders.now, batch.grad, grads, encoders.spare)


@kernel
def step_encoders(encoders: Encoders | None, batch: Minibatch, lr: float, decay: float, clip: float) -> None:
    if encoders is not None:
        encoder_gradient(encoders, batch, encoders.trained.grads)
        descend(encoders.trained, lr, decay, clip)


@kernel
def move_target(encoders: Encoders | None, tau: float) -> None:
    if encoders is not None:
        polyak(encoders.trained.target, encoders.trained.params, tau)
