"""Returns as distributions over evenly spaced atoms (Bellemare et al., 2017). Arrays are [atoms, B]."""

import numpy as np

from erl.kernels.activations import exp, f32
from erl.kernels.compiler import kernel
from erl.numerics import VALUE_BOUND


@kernel
def _atom(index: int, atoms: int) -> np.float32:
    return f32(VALUE_BOUND * (2 * index / (atoms - 1) - 1))


@kernel
def distribution(logits: np.ndarray, probs: np.ndarray, mean: np.ndarray, spare: np.ndarray) -> None:
    """Write each column's softmax into `probs`, and its expected return into `mean` [B]. `spare` is room for [B]."""
    atoms, size = logits.shape
    for b in range(size):
        mean[b] = logits[0, b]
        spare[b] = 0
    top, total = mean, spare
    for j in range(atoms):
        for b in range(size):
            top[b] = max(top[b], logits[j, b])
    for j in range(atoms):
        for b in range(size):
            weight = exp(logits[j, b] - top[b])
            probs[j, b] = weight
            total[b] += weight
    for b in range(size):
        spare[b] = f32(1) / total[b]
    for j in range(atoms):
        for b in range(size):
            probs[j, b] *= spare[b]
    expectation(probs, mean)


@kernel
def expectation(probs: np.ndarray, mean: np.ndarray) -> None:
    atoms, size = probs.shape
    for b in range(size):
        mean[b] = 0
    for j in range(atoms):
        atom = _atom(j, atoms)
        for b in range(size):
            mean[b] += probs[j, b] * atom


@kernel
def critic_weights(means: np.ndarray, twin: int, pessimism: float, out: np.ndarray) -> None:
    """A twin's weight [B] among means [twins, B]: the lowest gets `pessimism`, and all share the rest."""
    even = f32((1 - pessimism) / len(means))
    for b in range(len(out)):
        lowest = 0
        for other in range(1, len(means)):
            lowest = other if means[other, b] < means[lowest, b] else lowest
        out[b] = even + f32(pessimism) * f32(lowest == twin)


@kernel
def project(probs: np.ndarray, reward: np.ndarray, discount: np.ndarray, out: np.ndarray) -> None:
    """Move each atom z to reward + discount z, and split its mass between the two nearest atoms."""
    atoms, size = probs.shape
    per_unit = f32((atoms - 1) / (2 * VALUE_BOUND))
    for j in range(atoms):
        for b in range(size):
            out[j, b] = 0
    for j in range(atoms):
        atom = _atom(j, atoms)
        for b in range(size):
            position = (reward[b] + discount[b] * atom + f32(VALUE_BOUND)) * per_unit
            position = min(max(position, f32(0)), f32(atoms - 1))
            below = np.uintp(min(max(int(position), 0), atoms - 2))  # even a NaN stays inside the array
            upper = probs[j, b] * (position - f32(below))
            out[below, b] += probs[j, b] - upper
            out[below + np.uintp(1), b] += upper


@kernel
def cross_entropy_backward(probs: np.ndarray, target: np.ndarray, weight: np.ndarray, error: np.ndarray) -> None:
    """Replace `probs` with the weighted loss's gradient at the logits. `error` [B] gets the gap between the means."""
    atoms, size = probs.shape
    for b in range(size):
        error[b] = 0
    for j in range(atoms):
        atom = _atom(j, atoms)
        for b in range(size):
            gap = probs[j, b] - target[j, b]
            error[b] += gap * atom
            probs[j, b] = gap * weight[b]


@kernel
def mean_backward(probs: np.ndarray, mean: np.ndarray, grad: np.ndarray) -> None:
    """Replace `probs` with the gradient at the logits, given the mean's, `grad` [B]."""
    atoms, size = probs.shape
    for j in range(atoms):
        atom = _atom(j, atoms)
        for b in range(size):
            probs[j, b] *= (atom - mean[b]) * grad[b]
