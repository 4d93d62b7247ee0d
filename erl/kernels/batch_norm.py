"""An MLP whose hidden layers are linear, batch norm (Ioffe and Szegedy, 2015) and ReLU, on one flat array.

A hidden layer's parameters are its weight [outputs, inputs], gain and shift; the last layer's are its weight and bias.
`layers` has a row for each: its inputs, outputs and offset.
`statistics` [hidden layers, 2, width] holds each unit's mean and variance. A `tape` [layers, 2, room] keeps each
layer's values before and after normalisation, and the backward pass overwrites them with their gradients.
"""

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.compiler import kernel
from erl.kernels.mlp import INPUTS, OFFSET, OUTPUTS
from erl.kernels.products import Arithmetic, apply, as_matrix, outer, product
from erl.kernels.tiles import BIAS
from erl.numerics import BATCH_NORM_EPSILON

MEAN, VARIANCE = range(2)
_BEFORE, _AFTER = range(2)


@kernel
def normed_hidden(
    params: np.ndarray,
    layers: np.ndarray,
    x: np.ndarray,
    tape: np.ndarray,
    statistics: np.ndarray,
    measure: np.bool_,
    how: Arithmetic,
) -> np.ndarray:
    """x: [inputs, B] -> the last hidden layer's outputs. With `measure`, writes the batch's own statistics first."""
    for k in range(len(layers) - 1):
        n_in, n_out, at = layers[k, INPUTS], layers[k, OUTPUTS], layers[k, OFFSET]
        z = as_matrix(tape[k, _BEFORE], n_out, x.shape[1])
        product(as_matrix(params[at:], n_out, n_in), np.bool_(False), x, z, how)
        x = as_matrix(tape[k, _AFTER], n_out, x.shape[1])
        _normalise(z, params[at + n_out * n_in :], statistics[k], measure, x)
    return x


@kernel
def normed_forward(
    params: np.ndarray,
    layers: np.ndarray,
    x: np.ndarray,
    tape: np.ndarray,
    statistics: np.ndarray,
    measure: np.bool_,
    how: Arithmetic,
) -> np.ndarray:
    """`normed_hidden`, and then the last layer: [outputs, B]."""
    x = normed_hidden(params, layers, x, tape, statistics, measure, how)
    n_in, n_out, at = layers[-1, INPUTS], layers[-1, OUTPUTS], layers[-1, OFFSET]
    out = as_matrix(tape[len(layers) - 1, _BEFORE], n_out, x.shape[1])
    apply(as_matrix(params[at:], n_out, n_in), np.bool_(False), x, out, np.intp(BIAS), params[at + n_out * n_in :], how)
    return out


@kernel
def _normalise(z: np.ndarray, affine: np.ndarray, statistics: np.ndarray, measure: np.bool_, out: np.ndarray) -> None:
    """Unit by unit, so that all three passes find its values in the nearest cache."""
    units, batch = z.shape
    for j in range(units):
        if measure:
            total, squares = f32(0), f32(0)
            for b in range(batch):
                total += z[j, b]
            mean = total / f32(batch)
            for b in range(batch):
                squares += (z[j, b] - mean) * (z[j, b] - mean)
            statistics[MEAN, j] = mean
            statistics[VARIANCE, j] = squares / f32(batch)
        scale = affine[j] / np.sqrt(statistics[VARIANCE, j] + f32(BATCH_NORM_EPSILON))
        offset = affine[units + j] - statistics[MEAN, j] * scale
        for b in range(batch):
            out[j, b] = max(z[j, b] * scale + offset, f32(0))


@kernel
def normed_backward(
    params: np.ndarray,
    layers: np.ndarray,
    x: np.ndarray,
    tape: np.ndarray,
    statistics: np.ndarray,
    grad: np.ndarray,
    grads: np.ndarray,
    how: Arithmetic,
) -> np.ndarray:
    """Carry `grad` [outputs, B] back to the first layer's product. Returns its gradient.

    Writes the parameters' gradient into `grads`. If that is empty, the statistics count as constants instead.
    """
    learning = len(grads) > 0
    for k in range(len(layers) - 1, -1, -1):
        n_in, n_out, at = layers[k, INPUTS], layers[k, OUTPUTS], layers[k, OFFSET]
        end = at + n_out * n_in
        if k < len(layers) - 1:
            z = as_matrix(tape[k, _BEFORE], n_out, x.shape[1])
            _normalise_backward(grad, params[end:], statistics[k], z, grads[end:])
            grad = z
        elif learning:
            for j in range(n_out):
                total = f32(0)
                for b in range(grad.shape[1]):
                    total += grad[j, b]
                grads[end + j] = total
        below = as_matrix(tape[k - 1, _AFTER], n_in, grad.shape[1]) if k else x
        if learning:
            outer(grad, below, as_matrix(grads[at:], n_out, n_in), how)
        if k:
            product(as_matrix(params[at:], n_out, n_in), np.bool_(True), grad, below, how)
            grad = below
    return grad


@kernel
def _normalise_backward(
    grad: np.ndarray, affine: np.ndarray, statistics: np.ndarray, z: np.ndarray, grads: np.ndarray
) -> None:
    """Replace `z` with its gradient."""
    units, batch = z.shape
    for j in range(units):
        mean = statistics[MEAN, j]
        inverse_std = f32(1) / np.sqrt(statistics[VARIANCE, j] + f32(BATCH_NORM_EPSILON))
        scale = affine[j] * inverse_std
        offset = affine[units + j] - mean * scale
        plain, along = f32(0), f32(0)
        for b in range(batch):
            passed = grad[j, b] * f32(z[j, b] * scale + offset > 0)
            plain += passed
            along += passed * (z[j, b] - mean)
        slope, constant = f32(0), f32(0)
        if len(grads):
            grads[j] = along * inverse_std
            grads[units + j] = plain
            slope = -scale * along * inverse_std * inverse_std / f32(batch)
            constant = -scale * plain / f32(batch) - slope * mean
        for b in range(batch):
            passed = grad[j, b] * f32(z[j, b] * scale + offset > 0)
            z[j, b] = passed * scale + z[j, b] * slope + constant


@kernel
def input_gradient(
    params: np.ndarray,
    layers: np.ndarray,
    grad: np.ndarray,
    first: int,
    out: np.ndarray,
    spare: np.ndarray,
    how: Arithmetic,
) -> None:
    """From what `normed_backward` returns, the gradient of the inputs from `first` on, as many as `out` has rows."""
    weight = as_matrix(params[layers[0, OFFSET] :], layers[0, OUTPUTS], layers[0, INPUTS])
    wanted = as_matrix(spare, len(weight), len(out))
    for j in range(len(weight)):
        for i in range(len(out)):
            wanted[j, i] = weight[j, first + i]
    product(wanted, np.bool_(True), grad, out, how)


@kernel
def rescale_units(weight: np.ndarray) -> None:
    """Give each unit's incoming weights a length of 1. weight: [units, inputs]."""
    for j in range(len(weight)):
        squares = f32(0)
        for i in range(weight.shape[1]):
            squares += weight[j, i] * weight[j, i]
        scale = f32(1) / np.sqrt(squares)
        for i in range(weight.shape[1]):
            weight[j, i] *= scale
