"""One step of a team of MLP actors, in one slot or in many: a few microseconds, next to the simulator."""

import numpy as np

from erl.kernels.activations import activate, f32
from erl.kernels.compiler import Index, entry_kernel, kernel
from erl.kernels.heads import choose, sample_before_tanh
from erl.kernels.layout import ACTION_START, ACTION_STOP, VECTOR_START, VECTOR_STOP
from erl.kernels.mlp import ACTIVATION, INPUTS, NORMED, OFFSET, OUTPUTS, Tape, forward, linear_path
from erl.kernels.sampling import normalised
from erl.numerics import LAYER_NORM_EPSILON

_FEWEST_TOGETHER = 4  # slots; fewer are quicker one by one
_INPUT, _PATH, _NOISE, _SPREAD, WORK_ROWS = range(2, 7)
"""Rows of `work`. The first two take the layers' outputs in turn."""


@entry_kernel
def act(
    params: np.ndarray,
    layers: np.ndarray,
    deviations: np.ndarray,
    deviation_layers: np.ndarray,
    agents: np.ndarray,
    branch_stop: np.ndarray,
    normaliser: np.ndarray,
    window: np.ndarray,
    work: np.ndarray,
    step: Index,
    vector: np.ndarray,
    mask: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
) -> bool:
    """Write the team's action into its row of `actions`, or return False if `vector` is not finite.

    deviation_layers: [agents, layers, 6], which are zero for an agent that doesn't sample its policy;
    normaliser: [2, vector], shift and scale; window: [history, vector], the episode's memory; work: [WORK_ROWS, width];
    noise, actions: [block, action], of which row `step % block` is this step's.
    """
    history, row = len(window), step % len(noise)
    for i in range(len(vector)):
        if not np.isfinite(vector[i]):
            return False
    _remember(vector, normaliser, bool(step == 0), window)
    for agent in range(len(agents)):
        first, width = agents[agent, VECTOR_START], agents[agent, VECTOR_STOP] - agents[agent, VECTOR_START]
        for age in range(history):
            for i in range(width):
                work[_INPUT, age * width + i] = window[age, first + i]
        start, stop = agents[agent, ACTION_START], agents[agent, ACTION_STOP]
        own_noise, own_action = work[_NOISE, : stop - start].reshape(-1, 1), actions[row, start:stop].reshape(-1, 1)
        for j in range(stop - start):
            own_noise[j, 0] = noise[row, start + j]
        samples = _samples(deviation_layers[agent])
        spread = work[_SPREAD, : stop - start].reshape(-1, 1)
        if samples:
            for j, value in enumerate(_forward_one(deviations, deviation_layers[agent], work)):
                spread[j, 0] = value
        raw = _forward_one(params, layers[agent], work).reshape(-1, 1)
        if samples:
            sample_before_tanh(raw, spread, own_noise, branch_stop[start:stop])
        choose(raw, own_noise, mask[start:stop].reshape(-1, 1), branch_stop, start, own_action)
    return True


@entry_kernel
def act_in_slots(
    params: np.ndarray,
    layers: np.ndarray,
    deviations: np.ndarray,
    deviation_layers: np.ndarray,
    agents: np.ndarray,
    branch_stop: np.ndarray,
    normalisers: np.ndarray,
    windows: np.ndarray,
    room: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Tape, Tape],
    order: np.ndarray,
    team: np.ndarray,
    begins: np.ndarray,
    vectors: np.ndarray,
    masks: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
) -> None:
    """`act` for the slots in `order`, which is sorted by `team` [S]. Those of one team go through its actors together.

    params, deviation_layers and normalisers have a row for each team, and those after them one for each slot.
    room: `work`, the inputs [features, B], noise and actions [2, action, B], masks [action, B], and two tapes.
    """
    work, inputs, columns, allowed, tape, deviation_tape = room
    start, history = 0, windows.shape[1]
    while start < len(order):
        k, stop = team[order[start]], start + 1
        while stop < min(len(order), start + inputs.shape[1]) and team[order[stop]] == k:
            stop += 1
        slots, start = order[start:stop], stop
        if len(slots) < _FEWEST_TOGETHER:
            for s in slots:
                networks = params[k], layers, deviations, deviation_layers[k], agents, branch_stop
                seen = normalisers[k], windows[s], work, np.intp(not begins[s]), vectors[s], masks[s]
                arguments = (*networks, *seen, noise[s : s + 1], actions[s : s + 1])
                act(*arguments)
            continue
        for b, s in enumerate(slots):
            _remember(vectors[s], normalisers[k], begins[s], windows[s])
            for j in range(actions.shape[1]):
                columns[0, j, b], allowed[j, b] = noise[s, j], masks[s, j]
        for agent in range(len(agents)):
            first, width = agents[agent, VECTOR_START], agents[agent, VECTOR_STOP] - agents[agent, VECTOR_START]
            for b, s in enumerate(slots):
                for age in range(history):
                    for i in range(width):
                        inputs[age * width + i, b] = windows[s, age, first + i]
            raw = forward(params[k], layers[agent], inputs[: history * width], tape)
            low, high = agents[agent, ACTION_START], agents[agent, ACTION_STOP]
            if _samples(deviation_layers[k, agent]):
                spread = forward(deviations, deviation_layers[k, agent], inputs[: history * width], deviation_tape)
                sample_before_tanh(raw, spread, columns[0, low:high], branch_stop[low:high])
            choose(raw, columns[0, low:high], allowed[low:high], branch_stop, low, columns[1, low:high])
        for b, s in enumerate(slots):
            for j in range(actions.shape[1]):
                actions[s, j] = columns[1, j, b]


@kernel
def _samples(deviation_layers: np.ndarray) -> bool:
    return bool(deviation_layers[0, OUTPUTS])


@kernel
def _remember(vector: np.ndarray, normaliser: np.ndarray, is_first: bool, window: np.ndarray) -> None:
    """Put the scaled vector last in the window [history, vector]. An episode's first fills it."""
    history = len(window)
    for i in range(len(vector)):
        value = normalised(vector[i], normaliser[0, i], normaliser[1, i]) if np.isfinite(vector[i]) else f32(0)
        for age in range(history - 1):
            window[age, i] = value if is_first else window[age + 1, i]
        window[history - 1, i] = value


@kernel
def _forward_one(params: np.ndarray, layers: np.ndarray, work: np.ndarray) -> np.ndarray:
    """The input is in `work[_INPUT]`."""
    y = work[_INPUT]
    path = linear_path(params, layers)
    for j in range(len(path)):
        total = f32(0)
        for i in range(path.shape[1]):
            total += path[j, i] * y[i]
        work[_PATH, j] = total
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
            inverse_std = f32(1) / np.sqrt(variance + f32(LAYER_NORM_EPSILON))
            gain, shift = rest[n_out:], rest[2 * n_out :]
            for j in range(n_out):
                y[j] = (y[j] - mean) * inverse_std * gain[j] + shift[j]
        activate(y, layers[k, ACTIVATION])
    for j in range(len(path)):
        y[j] += work[_PATH, j]
    return y


@kernel
def correlate(noise: np.ndarray, state: np.ndarray, keep: float, fresh: float) -> None:
    """In place along time: x[t] = keep * x[t - 1] + fresh * noise[t], carried on from and into `state`."""
    for t in range(len(noise)):
        for j in range(len(state)):
            noise[t, j] = state[j] = keep * state[j] + fresh * noise[t, j]
