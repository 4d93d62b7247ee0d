"""What the learner asks of an engine."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from erl.replay import Replay


class Draws(NamedTuple):
    """All the randomness of a burst of U updates, so that every engine sees the same. Choices get Gumbel noise."""

    uniform: np.ndarray  # [U, B] float64
    target_noise: np.ndarray  # [U, action, B]
    actor_noise: np.ndarray  # [U, action + agents * sub_policies, B]


class Engine(Protocol):
    name: str

    def burst(self, replay: Replay, rule: Any, draws: Draws, actor_only: bool) -> float:
        """Make the updates, in place, by the method's `Rule`. Returns the last one's mean squared TD error."""
        ...


def gumbel(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return -np.log(rng.standard_exponential(shape, np.float32) + np.float32(1e-20))
