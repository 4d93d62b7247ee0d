"""What the built-in learners share: networks in flat tensors, which are saved, restarted and checked alike."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from erl import seeds
from erl.episode import Player
from erl.errors import ErlError
from erl.learners.config import EngineConfig
from erl.learners.learner import Learner
from erl.learners.networks import Networks
from erl.nets.team import LearnerActor

_LARGEST_WEIGHT = 1e6


class NetworkLearner(Learner):
    config: EngineConfig
    counters: ClassVar[tuple[str, ...]] = ("bursts", "reward_scale", "actor_rests_until")
    """The attributes that are saved beside the networks."""

    def __init__(self, actor: LearnerActor, seed: int, config: EngineConfig) -> None:
        super().__init__(actor, seed)
        self.config = config
        self.device = self.network.genome.device
        self.nets = self.new_networks(seed)
        self.bursts = 0
        self.actor_rests_until = 0
        """Before this step only the critics learn, so that a new critic can't spoil a trained actor."""

    @abstractmethod
    def new_networks(self, seed: int) -> Networks:
        """Untrained ones around `self.network`."""

    def is_compiled(self) -> bool:
        """Whether the Numba engine is to do the arithmetic."""
        obstacle = self.config.beyond_numba(self.blueprint) or (self.device.type != "cpu" and f"--device {self.device}")
        if obstacle and self.config.engine == "numba":
            raise ErlError(f"the Numba engine can't run with {obstacle}. Set learner.engine to auto or torch.")
        return not obstacle and self.config.engine != "torch"

    def is_awake(self, steps: int) -> bool:
        """Whether anything that decides the actions may move."""
        return steps >= self.actor_rests_until

    @property
    def diverged(self) -> bool:
        return not all(bool((weights.params.abs() < _LARGEST_WEIGHT).all()) for weights in self.nets.weights.values())

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        super().restart(players, attempt, rest_until)
        self.actor_rests_until = rest_until
        self.nets.take(self.new_networks(seeds.derive(self.seed, "restart", attempt)))

    def state_dict(self) -> dict[str, Any]:
        weights = {
            name: {key: tensor.cpu().numpy().copy() for key, tensor in tensors.items()}
            for name, tensors in self.nets.tensors().items()
        }
        return {"weights": weights} | {name: getattr(self, name) for name in self.counters}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensors in self.nets.tensors().items():
            for key, tensor in tensors.items():
                tensor.copy_(torch.from_numpy(state["weights"][name][key]))
        for name in self.counters:
            setattr(self, name, state[name])
