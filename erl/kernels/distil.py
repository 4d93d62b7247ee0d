"""Distillation crossover's inner loop, for one MLP."""

import numpy as np

from erl.kernels.activations import ACTIVATIONS, f32
from erl.kernels.compiler import announcing, entry_kernel
from erl.kernels.mlp import Tape, backward, forward, new_tape
from erl.kernels.optimiser import adamw
from erl.kernels.products import aligned_zeros


def distil(
    children: np.ndarray,
    layers: list[tuple[int, int, bool, str]],
    states: np.ndarray,
    targets: np.ndarray,
    orders: np.ndarray,
    batch: int,
    lr: float,
) -> None:
    """Train children [P, D] in place on states and targets [P, B, n], in each of the orders [epochs, B]."""
    offsets = np.cumsum([0] + [n_out * (n_in + 1 + 2 * normed) for n_in, n_out, normed, _ in layers])
    table = np.array(
        [(*layer[:2], at, layer[2], ACTIVATIONS.index(layer[3]), 0) for layer, at in zip(layers, offsets, strict=False)]
    )
    whole, rest = (
        (new_tape(table, size), aligned_zeros((layers[0][0], size))) for size in (batch, orders.shape[1] % batch)
    )
    with announcing("distillation"):
        for child, own_states, own_targets in zip(children, states, targets, strict=True):
            examples = np.array(own_states, order="C"), np.array(own_targets, order="C")
            _train(child, table, *examples, orders, whole, rest, lr, np.zeros((3, len(child)), f32))


@entry_kernel
def _train(
    params: np.ndarray,
    layers: np.ndarray,
    states: np.ndarray,
    targets: np.ndarray,
    orders: np.ndarray,
    whole: tuple[Tape, np.ndarray],
    rest: tuple[Tape, np.ndarray],
    lr: float,
    zeros: np.ndarray,
) -> None:
    grads, first, second = zeros[0], zeros[1], zeros[2]
    step, batch = 0, whole[1].shape[1]
    for epoch in range(len(orders)):
        for start in range(0, len(states), batch):
            rows = orders[epoch, start : start + batch]
            tape, x = whole if len(rows) == batch else rest
            for b in range(len(rows)):
                for i in range(len(x)):
                    x[i, b] = states[rows[b], i]
            action = forward(params, layers, x, tape)
            slope = tape.grad[len(layers) % 2, : len(action)]  # the half that the last layer doesn't write to
            for j in range(len(action)):
                for b in range(len(rows)):
                    slope[j, b] = f32(2) * (action[j, b] - targets[rows[b], j] + action[j, b] / f32(action.size))
            backward(params, layers, x, tape, slope, grads)
            step += 1
            adamw(params, grads, first, second, step, lr, 0.0)
