"""A GRU (Cho et al., 2014) over L steps of S sequences, forward and backward, with PyTorch's weights and gates.

The sequences are few, so here a row is a sequence, and the loops vectorise over the units.
"""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32, tanh
from erl.kernels.compiler import kernel
from erl.kernels.mlp import add
from erl.kernels.products import Arithmetic, aligned_zeros, as_matrix, outer, product


class GRU(NamedTuple):
    offset: int
    """Of its weights: those of the inputs, those of the state, and their two biases."""
    inputs: np.ndarray  # [L * S, inputs]
    state: np.ndarray  # [L + 1, S, H]: the first is given
    given: np.ndarray  # [L, S, 3 H]: the inputs' product, then the gates, then that product's gradient
    carried: np.ndarray  # [L, S, 3 H]: the state's product, then its gradient
    input_grad: np.ndarray  # like `inputs`
    state_grad: np.ndarray  # like `state`
    passed: np.ndarray  # [S, H]
    how: Arithmetic


def new_gru(offset: int, inputs: int, size: int, steps: int, sequences: int, how: Arithmetic) -> GRU:
    flat, state, gates = (steps * sequences, inputs), (steps + 1, sequences, size), (steps, sequences, 3 * size)
    arrays = [aligned_zeros(shape) for shape in (flat, state, gates, gates, flat, state, (sequences, size))]
    return GRU(offset, *arrays, how)  # type: ignore[call-arg, arg-type]


@kernel
def _parts(params: np.ndarray, gru: GRU) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs' weight [3 H, inputs], the state's [3 H, H], and the biases [2, 3 H]."""
    size = gru.state.shape[2]
    of_inputs = as_matrix(params[gru.offset :], 3 * size, gru.inputs.shape[1])
    of_state = as_matrix(params[gru.offset + of_inputs.size :], 3 * size, size)
    return of_inputs, of_state, as_matrix(params[gru.offset + of_inputs.size + of_state.size :], 2, 3 * size)


@kernel
def _sigmoid(x: np.float32) -> np.float32:
    return f32(0.5) + f32(0.5) * tanh(f32(0.5) * x)


@kernel
def recur(params: np.ndarray, gru: GRU) -> None:
    """Write `state[1:]`, from `inputs` and `state[0]`."""
    of_inputs, of_state, biases = _parts(params, gru)
    steps, sequences, size = len(gru.given), gru.state.shape[1], gru.state.shape[2]
    outer(gru.inputs, of_inputs, gru.given.reshape(-1, 3 * size), gru.how)
    for t in range(steps):
        outer(gru.state[t], of_state, gru.carried[t], gru.how)
        for s in range(sequences):
            given, carried, before, after = gru.given[t, s], gru.carried[t, s], gru.state[t, s], gru.state[t + 1, s]
            add(biases[0], given)
            add(biases[1], carried)
            for j in range(2 * size):
                given[j] = _sigmoid(given[j] + carried[j])
            reset, keep, new, recalled = given[:size], given[size:], given[2 * size :], carried[2 * size :]
            for j in range(size):
                new[j] = tanh(new[j] + reset[j] * recalled[j])
            for j in range(size):
                after[j] = new[j] + keep[j] * (before[j] - new[j])


@kernel
def recur_backward(params: np.ndarray, gru: GRU, grads: np.ndarray, spare: np.ndarray) -> None:
    """From `state_grad`, add to `grads` and write `input_grad`. `spare` is room like `grads`."""
    of_inputs, of_state, _ = _parts(params, gru)
    steps, sequences, size = len(gru.given), gru.state.shape[1], gru.state.shape[2]
    for t in range(steps - 1, -1, -1):
        for s in range(sequences):
            _gates_backward(gru.given[t, s], gru.carried[t, s], gru.state[t, s], gru.state_grad[t + 1, s])
        product(gru.carried[t], np.bool_(False), of_state, gru.passed, gru.how)
        add(gru.passed.reshape(-1), gru.state_grad[t].reshape(-1))
        add(gru.state_grad[t + 1].reshape(-1), gru.state_grad[t].reshape(-1))

    given, carried = gru.given.reshape(-1, 3 * size), gru.carried.reshape(-1, 3 * size)
    input_weights, state_weights, _ = _parts(spare, gru)
    product(given, np.bool_(True), gru.inputs, input_weights, gru.how)
    product(carried, np.bool_(True), gru.state[:steps].reshape(-1, size), state_weights, gru.how)
    add(spare[gru.offset :], grads[gru.offset : gru.offset + of_inputs.size + of_state.size])
    biases = _parts(grads, gru)[2]
    for row in range(len(given)):
        add(given[row], biases[0])
        add(carried[row], biases[1])
    product(given, np.bool_(False), of_inputs, gru.input_grad, gru.how)


@kernel
def _gates_backward(given: np.ndarray, carried: np.ndarray, before: np.ndarray, grad: np.ndarray) -> None:
    """Replace the gates with the two products' gradients, and `grad` with the part that passes straight to `before`."""
    size = len(before)
    reset, keep, new, recalled = given[:size], given[size:], given[2 * size :], carried[2 * size :]
    for j in range(size):
        change, share = grad[j] * (before[j] - new[j]), keep[j]
        new[j] = grad[j] * (f32(1) - share) * (f32(1) - new[j] * new[j])
        keep[j] = change * share * (f32(1) - share)
        grad[j] *= share
    for j in range(size):
        passed = new[j] * reset[j]
        reset[j] = passed * recalled[j] * (f32(1) - reset[j])
        recalled[j] = passed
    for j in range(2 * size):
        carried[j] = given[j]
