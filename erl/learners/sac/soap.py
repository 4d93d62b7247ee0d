"""SOAP (Vyas et al., 2024), on the input side: AdamW in the eigenbasis of each weight matrix's gradients.

A layer's inputs are correlated, so a few directions take most of each gradient G [outputs, inputs]. With Q the
eigenvectors of a running sum of GᵀG, Adam's step is taken on G Q and turned back by Qᵀ. That gives each direction a
learning rate of its own.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from erl.kernels.soap import BASIS, COVARIANCE, COVARIANCE_DECAY, COVARIANCE_PERIOD, PLAIN, TRANSPOSED_BASIS
from erl.nets.weights import Weights

_REFRESH_PERIOD = 200
_EARLY_REFRESH_PERIOD, _EARLY = 50, 500
"""In updates. The first bases are far from the eigenvectors."""
_RIDGE = 1e-6
_NEGLIGIBLE = 1e-12
"""An entry of a basis that fades away would become a slow denormal."""


class _Matrix(NamedTuple):
    entries: slice  # in the flat weights
    shape: tuple[int, int]
    squares: Tensor  # [3, inputs, inputs]

    def of(self, flat: Tensor) -> Tensor:
        return flat[self.entries].view(self.shape)


class Soap:
    """For `weights` whose moments lie in the rotated basis."""

    def __init__(self, weights: Weights, layers: np.ndarray, most_inputs: int) -> None:
        """layers: [layers, 3], their inputs, outputs and offsets. Those with more inputs take AdamW's own step."""
        self._weights = weights
        sizes = np.where(layers[:, 0] <= most_inputs, layers[:, 0] ** 2, 0)
        self.places = np.where(sizes > 0, sizes.cumsum() - sizes, PLAIN)
        self.squares = weights.params.new_zeros(3, int(sizes.sum()))
        """All the layers' bases, the same transposed, and their covariances."""
        self._matrices = []
        for (inputs, outputs, offset), place in zip(layers.tolist(), self.places.tolist(), strict=True):
            if place != PLAIN:
                squares = self.squares[:, place : place + inputs**2].unflatten(1, (inputs, inputs))
                squares[BASIS] = squares[TRANSPOSED_BASIS] = torch.eye(inputs, device=squares.device)
                self._matrices.append(_Matrix(slice(offset, offset + inputs * outputs), (outputs, inputs), squares))

    def descend(self, grad: Tensor, lr: float | Tensor, decay: float) -> None:
        """One step, which never waits for the device."""
        weights, rotated = self._weights, grad.clone()
        is_noted = (weights.steps + 1) % COVARIANCE_PERIOD == 0
        for matrix in self._matrices:
            own, covariance = matrix.of(grad), matrix.squares[COVARIANCE]
            covariance.copy_(torch.where(is_noted, covariance.addmm(own.T, own, beta=COVARIANCE_DECAY), covariance))
            matrix.of(rotated).copy_(own @ matrix.squares[BASIS])
        step = weights.adam_step(rotated, lr)
        for matrix in self._matrices:
            matrix.of(step).copy_(matrix.of(step) @ matrix.squares[TRANSPOSED_BASIS])
        weights.params.mul_(1 - lr * decay).sub_(step)

    def refresh_if_due(self, updates: int) -> None:
        """After a burst of so many updates."""
        steps = int(self._weights.steps)
        if steps % (_EARLY_REFRESH_PERIOD if steps <= _EARLY else _REFRESH_PERIOD) < updates:
            self.refresh()

    def refresh(self) -> None:
        """Move each basis by one step of the power method, and turn the moments with it."""
        for matrix in self._matrices:
            old, covariance = matrix.squares[BASIS], matrix.squares[COVARIANCE]
            mean_variance = covariance.diagonal().mean().clamp(min=torch.finfo(old.dtype).tiny)
            moved = (covariance / mean_variance) @ old + _RIDGE * old
            by_variance = (old * moved).sum(dim=0).argsort(descending=True, stable=True)
            new = torch.linalg.qr(moved[:, by_variance]).Q.hardshrink(_NEGLIGIBLE)
            turn = (old.T @ new).hardshrink(_NEGLIGIBLE)
            first, second = map(matrix.of, self._weights.moments)
            first.copy_(first @ turn)
            second.copy_(second @ turn.square())
            matrix.squares[BASIS], matrix.squares[TRANSPOSED_BASIS] = new, new.T
