"""An MLP's forward and backward pass over a batch, on parameters in one flat array.

`layers` has a row per layer: inputs, outputs, offset into the parameters, whether it is normalised, its activation,
and the size of a linear path from the network's input that is added to it. A layer's parameters are its weight
[outputs, inputs], its bias, then LayerNorm's gain and shift. A linear path lies just before the first layer's, and gets
no gradient.
"""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import RELU, activate, activate_backward, f32
from erl.kernels.compiler import kernel
from erl.kernels.products import Arithmetic, aligned_zeros, apply, new_arithmetic, outer
from erl.kernels.tiles import BIAS, BIAS_RELU, GATE, NOTHING
from erl.numerics import LAYER_NORM_EPSILON

INPUTS, OUTPUTS, OFFSET, NORMED, ACTIVATION, PATH = range(6)


class Tape(NamedTuple):
    """What a forward pass leaves for the backward pass, and room to work in."""

    output: np.ndarray  # [layers, width, B]
    unit: np.ndarray  # [layers, width, B]: normalised, before gain and shift
    inverse_std: np.ndarray  # [layers, B]
    grad: np.ndarray  # [2, width, B]
    sums: np.ndarray  # [2, B]
    how: Arithmetic


def new_tape(layers: np.ndarray, batch: int, how: Arithmetic | None = None) -> Tape:
    depth, width = layers.shape[-2], int(layers[..., :OFFSET].max())
    shapes = (depth, width, batch), (depth, width, batch), (depth, batch), (2, width, batch), (2, batch)
    output, unit, inverse_std, grad, sums = map(aligned_zeros, shapes)
    return Tape(output, unit, inverse_std, grad, sums, how or new_arithmetic())


@kernel
def forward(params: np.ndarray, layers: np.ndarray, x: np.ndarray, tape: Tape) -> np.ndarray:
    """x: [inputs, B] -> [outputs, B], a view of the tape."""
    inputs = x
    for k in range(len(layers)):
        n_in, n_out, at = layers[k, INPUTS], layers[k, OUTPUTS], layers[k, OFFSET]
        rest = params[at + n_out * n_in :]
        y = tape.output[k, :n_out]
        is_relu = layers[k, ACTIVATION] == RELU  # which the pass before it applies
        finish = BIAS_RELU if is_relu and not layers[k, NORMED] else BIAS
        apply(params[at : at + n_out * n_in].reshape(n_out, n_in), np.bool_(False), x, y, finish, rest, tape.how)
        if layers[k, NORMED]:
            _norm(y, rest[n_out:], tape.unit[k], tape.inverse_std[k], tape.sums[0], is_relu)
        if not is_relu:
            activate(y.reshape(-1), layers[k, ACTIVATION])
        x = y
    path = linear_path(params, layers)
    for j in range(len(path)):
        for i in range(path.shape[1]):
            weight = path[j, i]
            if weight != 0:  # a learner's are all zero
                for b in range(x.shape[1]):
                    x[j, b] += weight * inputs[i, b]
    return x


@kernel
def linear_path(params: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """[outputs, inputs], or [0, inputs] for a network without one."""
    stop, size, inputs = layers[0, OFFSET], layers[-1, PATH], layers[0, INPUTS]
    return params[stop - size : stop].reshape(size // max(inputs, 1), inputs)


@kernel
def _norm(
    y: np.ndarray, affine: np.ndarray, unit: np.ndarray, inverse_std: np.ndarray, mean: np.ndarray, then_relu: bool
) -> None:
    n, batch = y.shape
    least = f32(0 if then_relu else -np.inf)
    for b in range(batch):
        mean[b] = inverse_std[b] = 0
    for j in range(n):
        for b in range(batch):
            mean[b] += y[j, b]
    for b in range(batch):
        mean[b] /= f32(n)
    for j in range(n):
        for b in range(batch):
            centred = y[j, b] - mean[b]
            inverse_std[b] += centred * centred
    for b in range(batch):
        inverse_std[b] = f32(1) / np.sqrt(inverse_std[b] / f32(n) + f32(LAYER_NORM_EPSILON))
    for j in range(n):
        gain, shift = affine[j], affine[n + j]
        for b in range(batch):
            value = (y[j, b] - mean[b]) * inverse_std[b]
            unit[j, b] = value
            y[j, b] = max(value * gain + shift, least)


@kernel
def backward(
    params: np.ndarray, layers: np.ndarray, x: np.ndarray, tape: Tape, grad: np.ndarray, grads: np.ndarray
) -> np.ndarray:
    """Carry `grad` [outputs, B] back through the last `forward`, overwriting it.

    Writes the parameters' gradient into `grads`, and returns that of the first layer's product.
    If `grads` is empty, it returns the input's gradient.
    """
    learning, finish = len(grads) > 0, NOTHING
    for k in range(len(layers) - 1, -1, -1):
        n_in, n_out, at = layers[k, INPUTS], layers[k, OUTPUTS], layers[k, OFFSET]
        end = at + n_out * n_in
        if finish != GATE:  # else the layer above has applied this ReLU's slope
            activate_backward(grad.reshape(-1), tape.output[k, :n_out].reshape(-1), layers[k, ACTIVATION])
        if layers[k, NORMED]:
            gain = params[end + n_out :]
            _norm_backward(grad, gain, tape.unit[k], tape.inverse_std[k], tape.sums, grads[end + n_out :])
        below = tape.output[k - 1, :n_in] if k else x
        if learning:
            outer(grad, below, grads[at:end].reshape(n_out, n_in), tape.how)
            for j in range(n_out):
                total = f32(0)
                for b in range(grad.shape[1]):
                    total += grad[j, b]
                grads[end + j] = total
        if k or not learning:
            passed, finish = tape.grad[k % 2, :n_in], GATE if k and layers[k - 1, ACTIVATION] == RELU else NOTHING
            weight = params[at:end].reshape(n_out, n_in)
            apply(weight, np.bool_(True), grad, passed, finish, below.reshape(-1), tape.how)
            grad = passed
    return grad


@kernel
def add_backward(
    params: np.ndarray,
    layers: np.ndarray,
    x: np.ndarray,
    tape: Tape,
    grad: np.ndarray,
    grads: np.ndarray,
    spare: np.ndarray,
) -> np.ndarray:
    """`backward` that adds to `grads`, for a network that agents may share. `spare` is room as long as `grads`."""
    grad = backward(params, layers, x, tape, grad, spare)
    start = layers[0, OFFSET]
    stop = layers[-1, OFFSET] + layers[-1, OUTPUTS] * (layers[-1, INPUTS] + (3 if layers[-1, NORMED] else 1))
    add(spare[start:stop], grads[start:stop])
    return grad


@kernel
def add(part: np.ndarray, total: np.ndarray) -> None:
    """Both are flat, and `part` may be the longer."""
    for i in range(len(total)):
        total[i] += part[i]


@kernel
def _norm_backward(
    grad: np.ndarray,
    gain: np.ndarray,
    unit: np.ndarray,
    inverse_std: np.ndarray,
    sums: np.ndarray,
    grads: np.ndarray,
) -> None:
    n, batch = grad.shape
    plain, along = sums[0], sums[1]
    for b in range(batch):
        plain[b] = along[b] = 0
    for j in range(n):
        share, d_gain, d_shift = gain[j] / f32(n), f32(0), f32(0)
        for b in range(batch):
            g, gu = grad[j, b], grad[j, b] * unit[j, b]
            d_gain += gu
            d_shift += g
            plain[b] += g * share
            along[b] += gu * share
        if len(grads):
            grads[j], grads[n + j] = d_gain, d_shift
    for j in range(n):
        own_gain = gain[j]
        for b in range(batch):
            grad[j, b] = (grad[j, b] * own_gain - plain[b] - unit[j, b] * along[b]) * inverse_std[b]
