"""Proportional priorities (Schaul et al., 2016)."""

import torch
from torch import Tensor

_JUST_UNDER_ONE = 1 - 2**-50
"""So that rounding never leads past the last row that has a priority."""


class Priorities:
    """They are float64. PyTorch draws by their cumulative sum, and the kernels by a sum tree above them."""

    _is_summed: bool

    def __init__(self, rows: int, device: torch.device | str = "cpu") -> None:
        self._tree = torch.zeros(2, dtype=torch.float64, device=device)
        self.peak = torch.ones(1, dtype=torch.float32, device=device)
        self.grow(rows)

    @property
    def leaves(self) -> Tensor:
        return self._tree[len(self._tree) // 2 :]

    @property
    def tree(self) -> Tensor:
        """Node k is the sum of 2k and 2k + 1, and the second half is the leaves. A kernel keeps it so."""
        if not self._is_summed:
            self._is_summed = True
            self._sum_above(0, len(self.leaves))
        return self._tree

    def grow(self, rows: int) -> None:
        old = self.leaves
        self._tree, self._is_summed = self._tree.new_zeros(2 << max(1, (rows - 1).bit_length())), False
        self.write(0, old)

    def write(self, start: int, priorities: Tensor) -> None:
        """Set the leaves from `start` on. A leaf of 0 is never drawn."""
        self.leaves[start : start + len(priorities)] = priorities
        if self._is_summed:
            self._sum_above(start, start + len(priorities))

    def _sum_above(self, start: int, stop: int) -> None:
        """A parent is always recomputed from its children, so it can't drift."""
        low, high = start + len(self.leaves), stop + len(self.leaves)
        while low > 1:
            low, high = low // 2, (high + 1) // 2
            self._tree[low:high] = self._tree[2 * low : 2 * high : 2] + self._tree[2 * low + 1 : 2 * high : 2]

    def draw(self, uniform: Tensor, beta: float | Tensor) -> tuple[Tensor, Tensor]:
        """One row from each of B equal strata of the total, and weights (N P(i))^-beta over their maximum."""
        sums, strata = self.leaves.cumsum(0), torch.arange(len(uniform), device=uniform.device)
        mass = (strata + uniform) * (sums[-1] * (_JUST_UNDER_ONE / len(uniform)))
        rows = torch.searchsorted(sums, mass, right=True)
        drawn = self.leaves[rows]
        return rows, (drawn.min() / drawn).float() ** beta

    def update(self, rows: Tensor, errors: Tensor, alpha: float, epsilon: float) -> None:
        """p = (|error| + epsilon)^alpha. A row drawn twice gets the larger, and a non-finite error the peak."""
        sizes = errors.abs() + epsilon
        priorities = torch.where(sizes < torch.inf, sizes**alpha, self.peak)
        self.peak.clamp_(min=priorities.max())
        self.leaves.scatter_reduce_(0, rows, priorities.double(), "amax", include_self=False)
        self._is_summed = False
