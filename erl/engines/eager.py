"""An actor-critic's updates, one after another, as its own `step` has them in PyTorch."""

import itertools
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from erl.replay import Replay


class Draws(NamedTuple):
    """All the randomness of U updates, so that every engine sees the same. Choices get Gumbel noise."""

    uniform: np.ndarray  # [U, B] float64
    target_noise: np.ndarray  # [U, action, B]
    actor_noise: np.ndarray  # [U, action + agents * sub_policies, B]


class Stages(NamedTuple):
    """What one update moves."""

    critics: bool
    actors: bool
    targets: bool


class Engine(Protocol):
    name: str

    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        """Make the updates in place, with the learner's `Schedules` as they are `now`. Returns the critic's loss."""
        ...


class EagerEngine:
    name = "torch"

    def __init__(self, learner: Any) -> None:
        self.learner = learner

    def updates(self, draws: Draws, actor_only: bool) -> list[tuple[list[Tensor], Stages]]:
        """Each one's draws, on the device, and its stages."""
        on_device = [torch.from_numpy(draw).to(self.learner.device) for draw in draws]
        numbers = itertools.count(int(self.learner.nets.weights["critic"].steps) + 1)
        return [
            (noise, Stages(False, True, False) if actor_only else self.learner.stages(number))
            for number, *noise in zip(numbers, *on_device, strict=False)
        ]

    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        for noise, stages in self.updates(draws, actor_only):
            loss = self.learner.step(replay, now, noise, stages)
        return float(loss)
