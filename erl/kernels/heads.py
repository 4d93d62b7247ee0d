"""From an actor's raw outputs to actions, and back for the gradient. Arrays are [agent's action, B].

A stochastic policy's entropy is kept as an excess [2, B] over its target: of the continuous values, and of the choices.
"""

import math

import numpy as np

from erl.kernels.activations import exp, f32, log1p, tanh
from erl.kernels.compiler import Index, kernel
from erl.numerics import LOG_ROOT_TWO_PI, LOG_STD_MIDDLE, LOG_STD_REACH

CONTINUOUS, DISCRETE = range(2)
_CONSTANT = LOG_ROOT_TWO_PI + 2 * math.log(2)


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


@kernel
def sample_before_tanh(raw: np.ndarray, spread: np.ndarray, noise: np.ndarray, branch_stop: np.ndarray) -> None:
    """Move each continuous value's standard normal `noise` into `raw`, at its deviation. A choice keeps its noise."""
    for j in range(len(raw)):
        for b in range(raw.shape[1] if branch_stop[j] == 0 else 0):
            raw[j, b] += exp(_log_std(spread[j, b])) * noise[j, b]
            noise[j, b] = 0


@kernel
def _log_std(spread: np.float32) -> np.float32:
    return f32(LOG_STD_MIDDLE) + f32(LOG_STD_REACH) * tanh(spread)


@kernel
def gaussian_noise(raw: np.ndarray, spread: np.ndarray, noise: np.ndarray, target: float, excess: np.ndarray) -> None:
    """Add scaled `noise` to the mean `raw`. `excess` [B] gets -log π of its tanh, less `target` for each value."""
    for b in range(len(excess)):
        excess[b] = 0
    for j in range(len(raw)):
        for b in range(len(excess)):
            log_std = _log_std(spread[j, b])
            drawn = raw[j, b] + exp(log_std) * noise[j, b]
            raw[j, b] = drawn
            squashing = f32(2) * (abs(drawn) + log1p(exp(f32(-2) * abs(drawn))))
            excess[b] += f32(0.5) * noise[j, b] * noise[j, b] + log_std - squashing + f32(_CONSTANT - target)


@kernel
def gaussian_backward(
    drawn: np.ndarray,
    spread: np.ndarray,
    noise: np.ndarray,
    bonus: np.ndarray,
    grad: np.ndarray,
    grad_spread: np.ndarray,
) -> None:
    """From a loss's `grad` at `drawn`, the gradient at both heads of that loss less `bonus` [B] times the entropy."""
    for j in range(len(drawn)):
        for b in range(len(bonus)):
            bounded = tanh(spread[j, b])
            std = exp(f32(LOG_STD_MIDDLE) + f32(LOG_STD_REACH) * bounded)
            at_drawn = grad[j, b] + f32(2) * bonus[b] * tanh(drawn[j, b])
            at_log_std = at_drawn * std * noise[j, b] - bonus[b]
            grad[j, b] = at_drawn
            grad_spread[j, b] = at_log_std * f32(LOG_STD_REACH) * (f32(1) - bounded * bounded)


@kernel
def choice_entropy(logits: np.ndarray, mask: np.ndarray, target: float, excess: np.ndarray, slope: np.ndarray) -> None:
    """Add one branch's entropy to `excess` [B], less `target` of the most that its allowed options could have.

    `slope` gets the entropy's gradient at the logits.
    """
    for b in range(len(excess)):
        top, allowed = f32(-np.inf), 0
        for k in range(len(logits)):
            if mask[k, b]:
                top = max(top, logits[k, b])
                allowed += 1
        total, mean = f32(0), f32(0)
        for k in range(len(logits)):
            slope[k, b] = exp(logits[k, b] - top) if mask[k, b] else f32(0)
            total += slope[k, b]
            mean += slope[k, b] * logits[k, b]
        if allowed:
            mean /= total
            excess[b] += np.log(total) + top - mean - f32(target) * np.log(f32(allowed))
            for k in range(len(logits)):
                slope[k, b] *= (mean - logits[k, b]) / total
