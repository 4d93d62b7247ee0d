"""Proportional priorities in a sum tree (Schaul et al., 2016)."""

import torch
from torch import Tensor


class Priorities:
    """Node k has children 2k and 2k + 1, and the second half of `tree` is the leaves.

    The tree is float64 and a parent is always recomputed from its children, so it can't drift.
    """

    def __init__(self, rows: int, device: torch.device | str = "cpu") -> None:
        self.tree = torch.zeros(2, dtype=torch.float64, device=device)
        self.peak = torch.ones(1, dtype=torch.float32, device=device)
        self.grow(rows)

    @property
    def leaves(self) -> Tensor:
        return self.tree[len(self.tree) // 2 :]

    @property
    def _depth(self) -> int:
        return len(self.tree).bit_length() - 2

    def grow(self, rows: int) -> None:
        old = self.leaves
        self.tree = self.tree.new_zeros(2 << max(1, (rows - 1).bit_length()))
        self.write(0, old)

    def write(self, start: int, priorities: Tensor) -> None:
        """Set the leaves from `start` on. A leaf of 0 is never drawn."""
        low = start + len(self.leaves)
        high = low + len(priorities)
        self.tree[low:high] = priorities
        while low > 1:
            low, high = low // 2, (high + 1) // 2
            self.tree[low:high] = self.tree[2 * low : 2 * high : 2] + self.tree[2 * low + 1 : 2 * high : 2]

    def draw(self, uniform: Tensor, beta: float | Tensor) -> tuple[Tensor, Tensor]:
        """One row from each of B equal strata of the total, and weights (N P(i))^-beta over their maximum."""
        strata = torch.arange(len(uniform), device=uniform.device)
        mass, node = (strata + uniform) * (self.tree[1] / len(uniform)), torch.ones_like(strata)
        for _ in range(self._depth):
            left = self.tree[2 * node]
            right = (mass >= left) & (self.tree[2 * node + 1] > 0)  # rounding never leads to an empty leaf
            mass, node = mass - left * right, 2 * node + right
        drawn = self.tree[node]
        return node - len(self.leaves), (drawn.min() / drawn).float() ** beta

    def update(self, rows: Tensor, errors: Tensor, alpha: float, epsilon: float) -> None:
        """p = (|error| + epsilon)^alpha. A row drawn twice gets the larger, and a non-finite error the peak."""
        priorities = torch.where(errors.isfinite(), (errors.abs() + epsilon) ** alpha, self.peak)
        self.peak.copy_(torch.maximum(self.peak, priorities.max()))
        node = rows + len(self.leaves)
        self.tree.scatter_reduce_(0, node, priorities.double(), "amax", include_self=False)
        for _ in range(self._depth):
            node = node // 2
            self.tree[node] = self.tree[2 * node] + self.tree[2 * node + 1]
