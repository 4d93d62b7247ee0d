"""The batch-normalised, categorical critics of XQC (Palenicek et al., 2025). An agent's twins run as one stack."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from erl.numerics import BATCH_NORM_EPSILON, VALUE_BOUND


def initial_critic(widths: Sequence[int]) -> Tensor:
    """One critic's flat weights. Its outputs are the logits of returns from `-VALUE_BOUND` to `VALUE_BOUND`.

    It starts out expecting returns near zero. Targets inherit its spread, and a wide one would drown the actions.
    """
    parts = []
    for inputs, outputs in pairwise(widths[:-1]):
        weight = nn.init.orthogonal_(torch.empty(outputs, inputs))
        parts += [weight / weight.norm(dim=1, keepdim=True), torch.ones(outputs), torch.zeros(outputs)]
    parts.append(0.1 * nn.Linear(widths[-2], widths[-1]).weight.detach())
    parts.append(-torch.linspace(-VALUE_BOUND, VALUE_BOUND, widths[-1]).abs() / 0.25)
    return torch.cat([part.flatten() for part in parts])


class NormedLayer(NamedTuple):
    """Linear, batch norm, ReLU, for K critics. Each unit's incoming weights have a length of 1."""

    weight: Tensor  # [K, outputs, inputs]
    gain: Tensor  # [K, outputs, 1]
    shift: Tensor  # [K, outputs, 1]

    def activate(self, z: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """z: [K, outputs, ...], with statistics that are constants and broadcast to it."""
        gain, shift = (part.view(*z.shape[:2], *[1] * (z.ndim - 2)) for part in (self.gain, self.shift))
        scale = gain * (variance + BATCH_NORM_EPSILON).rsqrt()
        return torch.addcmul(shift, z - mean, scale).relu()


class Twins:
    """One agent's K critics, as views of their flat weights.

    A batch is normalised in shards, and its row r is in shard r % shards. Inside, activations are [K, width, B].
    """

    def __init__(self, flat: Tensor, widths: Sequence[int], view: tuple[slice, slice]) -> None:
        """flat: [K, one critic's weights]. `view` is the team's feature and action columns that they see."""
        self._view, self._twins = view, len(flat)
        shapes: list[tuple[int, int]] = []
        for inputs, outputs in pairwise(widths[:-1]):
            shapes += [(outputs, inputs), (outputs, 1), (outputs, 1)]
        shapes += [(widths[-1], widths[-2]), (widths[-1], 1)]
        parts = zip(flat.split([rows * columns for rows, columns in shapes], dim=1), shapes, strict=True)
        self.parameters = [part.unflatten(1, shape).detach().requires_grad_() for part, shape in parts]
        *hidden, self._output_weight, self._output_bias = self.parameters
        self.hidden = [NormedLayer(*hidden[k : k + 3]) for k in range(0, len(hidden), 3)]

    def layer_table(self) -> list[list[tuple[int, int, int]]]:
        """For each critic: each layer's inputs and outputs, and its offset in the tensor that `flat` is a view of."""
        weights = [*(layer.weight for layer in self.hidden), self._output_weight]
        return [[(w.shape[2], w.shape[1], int(w[k].storage_offset())) for w in weights] for k in range(self._twins)]

    def in_training(self, features: Tensor, action: Tensor, shards: int) -> tuple[Tensor, list[Tensor]]:
        """Log probabilities [K, B, atoms], and each hidden layer's means and variances [K, 2, width]."""
        by_shard = (part.unflatten(0, (-1, shards)).transpose(0, 1) for part in (features, action))
        x, statistics = self._inputs(*by_shard), []
        for layer in self.hidden:
            z = torch.bmm(layer.weight, x).unflatten(2, (shards, -1))
            variance, mean = torch.var_mean(z.detach(), dim=3, correction=0)
            statistics.append(torch.stack([mean, variance], dim=1).mean(dim=3))
            normalised = nn.functional.layer_norm(z, z.shape[3:], eps=BATCH_NORM_EPSILON).flatten(2)
            x = (normalised * layer.gain + layer.shift).relu()
        logits = self._logits(x).unflatten(1, (shards, -1)).transpose(1, 2)
        return logits.log_softmax(dim=3).flatten(1, 2), statistics

    def beside(self, features: Tensor, action: Tensor, shards: int) -> Tensor:
        """Logits [K, B, atoms] for the second half of 2B rows, on the statistics of the first half."""
        x = self._inputs(features, action)
        for layer in self.hidden:
            z = torch.bmm(layer.weight, x).unflatten(2, (-1, shards))
            variance, mean = torch.var_mean(z.chunk(2, dim=2)[0], dim=2, correction=0, keepdim=True)
            x = layer.activate(z, mean, variance).flatten(2)
        return self._logits(x.chunk(2, dim=2)[1])

    def in_evaluation(self, features: Tensor, action: Tensor, running: Tensor) -> Tensor:
        """Logits [K, B, atoms], on the running statistics [K, hidden layers, 2, widest]."""
        x = self._inputs(features, action)
        for k, layer in enumerate(self.hidden):
            mean, variance = running[:, k, :, : layer.weight.shape[1], None].unbind(1)
            x = layer.activate(torch.bmm(layer.weight, x), mean, variance)
        return self._logits(x)

    def rescale(self) -> None:
        """Under batch norm a unit's length changes nothing but the effective learning rate, which would shrink."""
        for layer in self.hidden:
            weight = layer.weight.detach()
            weight.div_(weight.norm(dim=2, keepdim=True))

    def _inputs(self, features: Tensor, action: Tensor) -> Tensor:
        feature_columns, action_columns = self._view
        rows = torch.cat([features[..., feature_columns], action[..., action_columns]], dim=-1).flatten(0, -2)
        return rows.T.expand(self._twins, -1, -1)

    def _logits(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self._output_bias, self._output_weight, x).mT
