"""SOAP (Vyas et al., 2024), on the input side: AdamW in the eigenbasis of each weight matrix's gradients.

A layer's inputs are correlated, so a few directions take most of each gradient G [outputs, inputs]. With Q the
eigenvectors of a running sum of GᵀG, Adam's step is taken on G Q and turned back by Qᵀ. That gives each direction a
learning rate of its own.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from erl.kernels.soap import BASIS, COVARIANCE, COVARIANCE_DECAY, COVARIANCE_PERIOD, PLAIN, TRANSPOSED_BASIS
from erl.nets import flat
from erl.nets.weights import Weights

_REFRESH_PERIOD = 200
_EARLY_REFRESH_PERIOD, _EARLY = 50, 500
"""In updates. The first bases are far from the eigenvectors."""
_RIDGE = 1e-6
_NEGLIGIBLE = 1e-12
"""An entry of a basis that fades away would become a slow denormal."""


class _Stack(NamedTuple):
    """One layer's weight matrix in each of K twins."""

    offset: int  # of the first, in the flat weights
    stride: int
    shape: tuple[int, int]
    squares: Tensor  # [3, K, inputs, inputs]

    def of(self, values: Tensor) -> Tensor:
        """A view [K, outputs, inputs]."""
        return _stacked(values[self.offset :], self.squares.shape[1], self.stride, self.shape)


def _stacked(values: Tensor, count: int, stride: int, shape: tuple[int, int]) -> Tensor:
    """A view of so many matrices, `stride` apart along the last axis."""
    return values.unfold(-1, shape[0] * shape[1], max(stride, 1))[..., :count, :].unflatten(-1, shape)


def matrices_of(module: nn.Module) -> np.ndarray:
    """The `layers` of a `Soap` for the module's flat weights."""
    parameters = flat.trainable(module)
    offsets = np.cumsum([0, *(parameter.numel() for parameter in parameters)])
    rows = [(own.shape[1], own.shape[0], offsets[k]) for k, own in enumerate(parameters) if own.ndim == 2]
    return np.array(rows, np.int64).reshape(1, 1, -1, 3)


class Soap:
    """For `weights` whose moments lie in the rotated basis."""

    def __init__(self, weights: Weights, layers: np.ndarray, most_inputs: int) -> None:
        """layers: [agents, K, layers, 3], their inputs, outputs and offsets. Wider ones take AdamW's own step."""
        self._weights = weights
        sizes = np.where(layers[..., 0] <= most_inputs, layers[..., 0] ** 2, 0).ravel()
        self.places = np.where(sizes > 0, sizes.cumsum() - sizes, PLAIN)
        self.squares = weights.params.new_zeros(3, int(sizes.sum()))
        """All the layers' bases, the same transposed, and their covariances."""
        self._stacks = []
        places, twins = self.places.reshape(layers.shape[:3]), layers.shape[1]
        for agent, layer in np.argwhere(places[:, 0] != PLAIN):
            (inputs, outputs, _), offsets = layers[agent, 0, layer].tolist(), layers[agent, :, layer, 2].tolist()
            own = places[agent, :, layer].tolist()
            squares = _stacked(self.squares[:, own[0] :], twins, own[1 % twins] - own[0], (inputs, inputs))
            squares[BASIS] = squares[TRANSPOSED_BASIS] = torch.eye(inputs, device=squares.device)
            self._stacks.append(_Stack(offsets[0], offsets[1 % twins] - offsets[0], (outputs, inputs), squares))

    def descend(self, grad: Tensor, lr: float | Tensor, decay: float) -> None:
        """One step, which never waits for the device."""
        weights, rotated = self._weights, grad.clone()
        is_noted = (weights.steps % COVARIANCE_PERIOD == COVARIANCE_PERIOD - 1).float()
        for stack in self._stacks:
            own, covariance = stack.of(grad), stack.squares[COVARIANCE]
            covariance.lerp_(covariance.baddbmm(own.mT, own, beta=COVARIANCE_DECAY), is_noted)
            stack.of(rotated).baddbmm_(own, stack.squares[BASIS], beta=0)
        direction = weights.adam_direction(rotated)
        turned_back = direction.clone()
        for stack in self._stacks:
            stack.of(turned_back).baddbmm_(stack.of(direction), stack.squares[TRANSPOSED_BASIS], beta=0)
        weights.move(turned_back, lr, decay)

    def refresh_if_due(self, updates: int) -> None:
        """After a burst of so many updates."""
        steps = int(self._weights.steps)
        if steps % (_EARLY_REFRESH_PERIOD if steps <= _EARLY else _REFRESH_PERIOD) < updates:
            self.refresh()

    def refresh(self) -> None:
        """Move each basis by one step of the power method, and turn the moments with it."""
        for stack in self._stacks:
            moments = map(stack.of, self._weights.moments)
            for squares, first, second in zip(stack.squares.unbind(1), *moments, strict=True):
                old, covariance = squares[BASIS], squares[COVARIANCE]
                mean_variance = covariance.diagonal().mean().clamp(min=torch.finfo(old.dtype).tiny)
                moved = (covariance / mean_variance) @ old + _RIDGE * old
                by_variance = (old * moved).sum(dim=0).argsort(descending=True, stable=True)
                new = torch.linalg.qr(moved[:, by_variance]).Q.hardshrink(_NEGLIGIBLE)
                turn = (old.T @ new).hardshrink(_NEGLIGIBLE)
                first.copy_(first @ turn)
                second.copy_(second @ turn.square())
                squares[BASIS], squares[TRANSPOSED_BASIS] = new, new.T
