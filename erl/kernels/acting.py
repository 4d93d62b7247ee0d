"""One step of a team of MLP actors: a few microseconds, next to the simulator."""

import numpy as np

from erl.episode import OBSERVATION_CLIP
from erl.kernels.activations import activate, f32
from erl.kernels.compiler import entry_kernel, kernel
from erl.kernels.heads import choose
from erl.kernels.layout import ACTION_START, ACTION_STOP, VECTOR_START, VECTOR_STOP
from erl.kernels.mlp import ACTIVATION, INPUTS, NORM_EPSILON, NORMED, OFFSET, OUTPUTS


@entry_kernel
def act(
    params: np.ndarray,
    layers: np.ndarray,
    agents: np.ndarray,
    branch_stop: np.ndarray,
    normaliser: np.ndarray,
    window: np.ndarray,
    work: np.ndarray,
    step: int,
    vector: np.ndarray,
    mask: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
) -> bool:
    """Write the team's action into its row of `actions`, or return False if `vector` is not finite.

    normaliser: [2, vector], shift and scale; window: [history, vector], the episode's memory; work: [2, width];
    noise, actions: [block, action], of which row `step % block` is this step's.
    """
    history, row = len(window), step % len(noise)
    for i in range(len(vector)):
        if not np.isfinite(vector[i]):
            return False
        value = (vector[i] - normaliser[0, i]) * normaliser[1, i]
        value = min(max(value, f32(-OBSERVATION_CLIP)), f32(OBSERVATION_CLIP))
        for age in range(history - 1):
            window[age, i] = window[age + 1, i] if step else value
        window[history - 1, i] = value
    for agent in range(len(agents)):
        first, width = agents[agent, VECTOR_START], agents[agent, VECTOR_STOP] - agents[agent, VECTOR_START]
        for age in range(history):
            for i in range(width):
                work[0, age * width + i] = window[age, first + i]
        start, stop = agents[agent, ACTION_START], agents[agent, ACTION_STOP]
        raw = _forward_one(params, layers[agent], work)
        own_noise, own_action = noise[row, start:stop].reshape(-1, 1), actions[row, start:stop].reshape(-1, 1)
        choose(raw.reshape(-1, 1), own_noise, mask[start:stop].reshape(-1, 1), branch_stop, start, own_action)
    return True


@kernel
def _forward_one(params: np.ndarray, layers: np.ndarray, work: np.ndarray) -> np.ndarray:
    y = work[0]
    for k in range(len(layers)):
        n_in, n_out, at = layers[k, INPUTS], layers[k, OUTPUTS], layers[k, OFFSET]
        x, y = y, work[(k + 1) % 2, :n_out]
        weight, rest = params[at : at + n_out * n_in].reshape(n_out, n_in), params[at + n_out * n_in :]
        for j in range(n_out):
            total = rest[j]
            for i in range(n_in):
                total += weight[j, i] * x[i]
            y[j] = total
        if layers[k, NORMED]:
            mean, variance = f32(0), f32(0)
            for j in range(n_out):
                mean += y[j] / f32(n_out)
            for j in range(n_out):
                variance += (y[j] - mean) * (y[j] - mean) / f32(n_out)
            inverse_std = f32(1) / np.sqrt(variance + f32(NORM_EPSILON))
            gain, shift = rest[n_out:], rest[2 * n_out :]
            for j in range(n_out):
                y[j] = (y[j] - mean) * inverse_std * gain[j] + shift[j]
        activate(y, layers[k, ACTIVATION])
    return y


@kernel
def correlate(noise: np.ndarray, state: np.ndarray, keep: float, fresh: float) -> None:
    """In place along time: x[t] = keep * x[t - 1] + fresh * noise[t], carried on from and into `state`."""
    for t in range(len(noise)):
        for j in range(len(state)):
            noise[t, j] = state[j] = keep * state[j] + fresh * noise[t, j]
