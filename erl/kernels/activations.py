"""Activations that vectorise, which libm's do not."""

import numpy as np

from erl.kernels.compiler import kernel

ACTIVATIONS = ("linear", "relu", "tanh", "elu")
LINEAR, RELU, TANH, ELU = range(4)
f32 = np.float32
_LN2 = 0.6931471805599453


@kernel
def tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, cut after eleven terms. Within 2e-6 of tanh everywhere."""
    x = min(max(x, f32(-6.9)), f32(6.9))
    s = x * x
    above = f32(64324260) + s * (f32(675675) + s * (f32(2145) + s))
    above = f32(13749310575) + s * (f32(1964187225) + s * above)
    below = f32(413513100) + s * (f32(7567560) + s * (f32(45045) + s * f32(66)))
    below = f32(13749310575) + s * (f32(6547290750) + s * below)
    return x * above / below


@kernel
def exp(x: np.float32) -> np.float32:
    """2^k e^r, with a small r and its Taylor series. It stops falling at e^-40, well short of slow denormals."""
    x = min(max(x, f32(-40)), f32(80))
    k = np.floor(x * f32(1 / _LN2) + f32(0.5))
    r = x - k * f32(_LN2)
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    exponent_bits = np.int32((k + f32(127)) * f32(2**23))
    return series * np.int32(exponent_bits).view(np.float32)


@kernel
def log1p(x: np.float32) -> np.float32:
    """log(1 + x) for x in [0, 1], as the series of 2 artanh(x / (2 + x))."""
    t = x / (f32(2) + x)
    s = t * t
    series = f32(1 / 7) + s * (f32(1 / 9) + s * f32(1 / 11))
    return f32(2) * t * (f32(1) + s * (f32(1 / 3) + s * (f32(1 / 5) + s * series)))


@kernel
def activate(y: np.ndarray, kind: int) -> None:
    """In place, on a flat array."""
    if kind == RELU:
        for i in range(len(y)):
            y[i] = max(y[i], f32(0))
    elif kind == TANH:
        for i in range(len(y)):
            y[i] = tanh(y[i])
    elif kind == ELU:
        for i in range(len(y)):
            t = tanh(f32(0.5) * min(y[i], f32(0)))  # exp(x) - 1 = 2t / (1 - t)
            y[i] = max(y[i], f32(0)) + f32(2) * t / (f32(1) - t)


@kernel
def activate_backward(grad: np.ndarray, y: np.ndarray, kind: int) -> None:
    """Multiply `grad` by the slope at which the activation gave `y`. Both are flat."""
    if kind == RELU:
        for i in range(len(y)):
            grad[i] = grad[i] if y[i] > 0 else f32(0)
    elif kind == TANH:
        for i in range(len(y)):
            grad[i] *= f32(1) - y[i] * y[i]
    elif kind == ELU:
        for i in range(len(y)):
            grad[i] *= min(y[i], f32(0)) + f32(1)
