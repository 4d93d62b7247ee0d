"""AdamW and Polyak averaging on flat arrays."""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.compiler import kernel
from erl.kernels.mlp import Tape

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
_TINY = 1e-30  # below this a moment is flushed to zero: denormals from dead units would slow the whole run


class Trained(NamedTuple):
    """Parameters, and all that training keeps beside them."""

    params: np.ndarray  # [D]
    target: np.ndarray  # [D]
    moments: np.ndarray  # [2, D]
    steps: np.ndarray  # [1]: Adam's count
    grads: np.ndarray  # [D]


@kernel
def descend(trained: Trained, lr: float, decay: float, clip: float) -> None:
    """The next step of AdamW."""
    trained.steps[0] += 1
    first, second = trained.moments[0], trained.moments[1]
    adamw(trained.params, trained.grads, first, second, trained.steps[0], lr, decay, clip)


@kernel
def adamw(
    params: np.ndarray,
    grads: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    step: int,
    lr: float,
    decay: float,
    clip: float,
) -> None:
    """Step number `step`, from 1. `first` and `second` are moments. A `clip` above 0 bounds the gradient's norm."""
    scale = f32(1)
    if clip > 0:
        squares = f32(0)
        for i in range(len(grads)):
            squares += grads[i] * grads[i]
        scale = f32(min(1.0, clip / (np.sqrt(squares) + 1e-6)))
    rate, unbias = f32(lr / (1 - BETA1**step)), f32(1 / np.sqrt(1 - BETA2**step))
    keep = f32(1 - lr * decay)
    for i in range(len(params)):
        g = grads[i] * scale
        m = f32(BETA1) * first[i] + f32(1 - BETA1) * g
        v = f32(BETA2) * second[i] + f32(1 - BETA2) * g * g
        first[i] = f32(0) if abs(m) < f32(_TINY) else m
        second[i] = f32(0) if v < f32(_TINY) else v
        value = params[i] * keep - rate * m / (np.sqrt(v) * unbias + f32(EPSILON))
        params[i] = f32(0) if abs(value) < f32(_TINY) else value


@kernel
def polyak(target: np.ndarray, params: np.ndarray, tau: float) -> None:
    for i in range(len(params)):
        target[i] += f32(tau) * (params[i] - target[i])


class TrainedMlp(NamedTuple):
    """One MLP with all that its training needs."""

    trained: Trained
    layers: np.ndarray  # [layers, 6], or one such table for each agent
    tape: Tape
