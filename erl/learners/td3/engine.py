"""What the learner asks of an engine."""

from typing import NamedTuple, Protocol

import numpy as np

from erl.kernels.burst import Rule
from erl.replay import Replay

__all__ = ["Draws", "Engine", "Rule"]


class Draws(NamedTuple):
    """All the randomness of a burst of U updates, so that every engine sees the same."""

    uniform: np.ndarray  # [U, B] float64
    target_noise: np.ndarray  # [U, action, B]
    actor_noise: np.ndarray  # [U, action + agents * sub_policies, B]: Gumbel for choices, 0 elsewhere


class Engine(Protocol):
    name: str

    def burst(self, replay: Replay, rule: Rule, draws: Draws, actor_only: bool, master_lr: float) -> float:
        """Make the updates, in place. Returns the last one's mean squared TD error."""
        ...
