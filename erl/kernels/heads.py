"""From an actor's raw outputs to actions, and back for the gradient. Arrays are [agent's action, B]."""

import numpy as np

from erl.kernels.activations import f32, tanh
from erl.kernels.compiler import Index, kernel


@kernel
def choose(
    raw: np.ndarray, noise: np.ndarray, mask: np.ndarray, branch_stop: np.ndarray, start: Index, action: np.ndarray
) -> None:
    """Continuous: clip(tanh(raw) + noise). Each branch: one-hot at the allowed maximum of raw + noise.

    `start` is the agent's first column in the team's action.
    """
    j = 0
    while j < len(raw):
        stop = branch_stop[start + j] - start
        if stop <= 0:
            for b in range(raw.shape[1]):
                action[j, b] = min(max(tanh(raw[j, b]) + noise[j, b], f32(-1)), f32(1))
            j += 1
            continue
        for b in range(raw.shape[1]):
            best = -1
            for k in range(j, stop):
                action[k, b] = 0
                if mask[k, b] and (best < 0 or raw[k, b] + noise[k, b] > raw[best, b] + noise[best, b]):
                    best = k
            action[max(best, j), b] = 1
        j = stop


@kernel
def centre_branches(slope: np.ndarray, branch_stop: np.ndarray, start: Index) -> None:
    """Remove each branch's mean from the critic's slope: only differences between options mean anything."""
    j = 0
    while j < len(slope):
        stop = branch_stop[start + j] - start
        if stop > 0:
            for b in range(slope.shape[1]):
                total = f32(0)
                for k in range(j, stop):
                    total += slope[k, b]
                for k in range(j, stop):
                    slope[k, b] -= total / f32(stop - j)
        j = max(stop, j + 1)


@kernel
def choose_backward(
    raw: np.ndarray, noise: np.ndarray, mask: np.ndarray, branch_stop: np.ndarray, start: Index, grad: np.ndarray
) -> None:
    """Turn the action's gradient into the raw output's; straight through a softmax for each branch."""
    j = 0
    while j < len(raw):
        stop = branch_stop[start + j] - start
        if stop <= 0:
            for b in range(raw.shape[1]):
                action = tanh(raw[j, b])
                grad[j, b] *= f32(1) - action * action
            j += 1
            continue
        for b in range(raw.shape[1]):
            top, total, mean = f32(-np.inf), f32(0), f32(0)
            for k in range(j, stop):
                if mask[k, b]:
                    top = max(top, raw[k, b] + noise[k, b])
            for k in range(j, stop):
                if mask[k, b]:
                    weight = np.exp(raw[k, b] + noise[k, b] - top)
                    total += weight
                    mean += weight * grad[k, b]
            for k in range(j, stop):
                weight = np.exp(raw[k, b] + noise[k, b] - top) if mask[k, b] else f32(0)
                grad[k, b] = weight / total * (grad[k, b] - mean / total)
        j = stop
