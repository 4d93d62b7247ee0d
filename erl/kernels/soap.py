"""Adam in the eigenbasis of a weight matrix's gradients. `erl.learners.soap` explains it, in PyTorch."""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.compiler import kernel
from erl.kernels.optimiser import adamw, flushed
from erl.kernels.products import Arithmetic, as_matrix, product

COVARIANCE_DECAY = 0.99
COVARIANCE_PERIOD = 4  # updates
BASIS, TRANSPOSED_BASIS, COVARIANCE = range(3)
PLAIN = -1
"""The place of a layer that takes AdamW's own step."""


class SoapArrays(NamedTuple):
    places: np.ndarray  # for each layer, where its square matrices start in `squares`, or PLAIN
    squares: np.ndarray  # [3, room]


@kernel
def note_covariance(grad: np.ndarray, covariance: np.ndarray, spare: np.ndarray, how: Arithmetic) -> None:
    """C = decay C + GᵀG. grad: [outputs, inputs]; the other two are flat."""
    inputs = grad.shape[1]
    product(grad, np.bool_(True), grad, as_matrix(spare, inputs, inputs), how)
    for i in range(inputs * inputs):
        covariance[i] = flushed(f32(COVARIANCE_DECAY) * covariance[i] + spare[i])


@kernel
def rotated_adamw(
    params: np.ndarray,
    grad: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    step: int,
    lr: float,
    decay: float,
    basis: np.ndarray,
    transposed_basis: np.ndarray,
    spare: np.ndarray,
    how: Arithmetic,
) -> None:
    """`adamw` for any rows of a weight matrix. grad: [rows, inputs], which it overwrites; the others are flat."""
    rows, inputs = grad.shape
    rotated, change = as_matrix(spare, rows, inputs), grad.reshape(-1)
    product(grad, np.bool_(False), as_matrix(basis, inputs, inputs), rotated, how)
    for i in range(len(change)):
        change[i] = 0
    adamw(change, rotated.reshape(-1), first, second, step, lr, np.float64(0))
    product(grad, np.bool_(False), as_matrix(transposed_basis, inputs, inputs), rotated, how)
    keep = f32(1 - lr * decay)
    for i in range(len(params)):
        params[i] = flushed(params[i] * keep + spare[i])
