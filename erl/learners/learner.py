"""What the loop asks of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from torch import Tensor

from erl.episode import Episode, Normaliser, Player
from erl.learners.config import LearnerConfig
from erl.learners.experience import Experience
from erl.nets.team import LearnerActor, TeamNetwork

BURST = 50
"""The most updates that the loop asks for at once. A run can be interrupted between two bursts."""
Critic = Callable[[Tensor, Tensor], Tensor]
"""states [B, n], actions [B, m] -> values [B]."""


class Learner(ABC):
    """Improves an actor from experience. Only `update` and the saved state have no default.

    An off-policy learner trains in `update`, while the next episodes are being played. An on-policy one trains in
    `observe`, so that the episodes planned right after it are played by its latest weights.
    """

    config_class: ClassVar[type[LearnerConfig]] = LearnerConfig
    engine_name: str = "torch"

    def __init__(self, actor: LearnerActor, seed: int) -> None:
        self.seed = seed
        self.blueprint = actor.network.blueprint
        self.network: TeamNetwork = actor.network
        """The weights that are being trained."""
        self.averaged: TeamNetwork = actor.network
        """The weights that are tried as a champion and injected: a running average, where the learner keeps one."""
        self.reward_scale = 1.0
        """What the learner multiplies rewards by."""

    @abstractmethod
    def update(self, replay: Experience, count: int) -> dict[str, float]:
        """Make `count` updates. The figures go to metrics.csv."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """NumPy arrays and JSON values, from which `load_state_dict` goes on exactly."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def begin(self, replay: Experience) -> None:  # noqa: B027
        """The warm-up has just ended, and `replay` holds it."""

    def observe(self, episodes: Sequence[Episode]) -> None:  # noqa: B027
        """The episodes that `explorers` played in a round, before the next round is planned."""

    def explorers(self) -> tuple[Player, ...]:
        """Who plays each side in the learner's own episodes, under the exploration noise."""
        return self.network.players()

    def critic(self, side: int) -> Critic | None:
        """What a side's actions are worth, in scaled rewards; None for a learner with no such critic."""
        return None

    def improve(self, side: int, genomes: Tensor, replay: Experience, updates: float) -> Tensor:
        """A side's genomes [P, D] after as many gradient steps as `updates` updates give the learner's own actor."""
        return genomes

    @property
    def diverged(self) -> bool:
        return not bool(self.network.genome.isfinite().all())

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        """Take these weights and forget all else. The actor may stand still until step `rest_until`."""
        for side, player in enumerate(players):
            self.network.load(side, player)

    def rescale(self, normaliser: Normaliser, reward_scale: float) -> None:
        """The run's latest scales. A learner that wants rewards of a size near 1 takes `reward_scale` too."""
        self.network.normalise_with(normaliser)
        self.averaged.normalise_with(normaliser)
