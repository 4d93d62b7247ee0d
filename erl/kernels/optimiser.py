"""AdamW and Polyak averaging on flat arrays."""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.compiler import kernel
from erl.kernels.mlp import Tape
from erl.numerics import ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON

_TINY = 1e-30


class Trained(NamedTuple):
    """Parameters, and all that training keeps beside them."""

    params: np.ndarray  # [D]
    target: np.ndarray  # [D]
    moments: np.ndarray  # [2, D]
    steps: np.ndarray  # [1]: Adam's count
    grads: np.ndarray  # [D]


@kernel
def flushed(x: np.float32) -> np.float32:
    """Zero for a tiny value: denormals from dead units would slow the whole run."""
    return f32(0) if abs(x) < f32(_TINY) else x


@kernel
def descend(trained: Trained, lr: float, decay: float, clip: float) -> None:
    """The next step of AdamW. A `clip` above 0 bounds the gradient's norm."""
    trained.steps[0] += 1
    clip_gradient(trained.grads, clip)
    adamw(trained.params, trained.grads, trained.moments[0], trained.moments[1], trained.steps[0], lr, decay)


@kernel
def clip_gradient(grads: np.ndarray, clip: float) -> None:
    if clip > 0:
        squares = f32(0)
        for i in range(len(grads)):
            squares += grads[i] * grads[i]
        factor = clip_factor(squares, clip)
        for i in range(len(grads)):
            grads[i] *= factor


@kernel
def clip_factor(squared_norm: np.float32, clip: float) -> np.float32:
    return f32(min(1.0, clip / (np.sqrt(squared_norm) + 1e-6)))


@kernel
def adamw(
    params: np.ndarray, grads: np.ndarray, first: np.ndarray, second: np.ndarray, step: int, lr: float, decay: float
) -> None:
    """Step number `step`, from 1. `first` and `second` are moments."""
    rate, unbias = f32(lr / (1 - ADAM_BETA1**step)), f32(1 / np.sqrt(1 - ADAM_BETA2**step))
    keep = f32(1 - lr * decay)
    for i in range(len(params)):
        g = grads[i]
        m = f32(ADAM_BETA1) * first[i] + f32(1 - ADAM_BETA1) * g
        v = f32(ADAM_BETA2) * second[i] + f32(1 - ADAM_BETA2) * g * g
        first[i], second[i] = flushed(m), flushed(v)
        params[i] = flushed(params[i] * keep - rate * m / (np.sqrt(v) * unbias + f32(ADAM_EPSILON)))


@kernel
def polyak(target: np.ndarray, params: np.ndarray, tau: float) -> None:
    for i in range(len(params)):
        target[i] += f32(tau) * (params[i] - target[i])


class TrainedMlp(NamedTuple):
    """One MLP with all that its training needs."""

    trained: Trained
    layers: np.ndarray  # [layers, 6], or one such table for each agent
    tape: Tape
