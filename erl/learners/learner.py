"""What the loop asks of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from erl.episode import Job, Normaliser, Player, Sampling
from erl.learners.config import LearnerConfig
from erl.learners.experience import Experience
from erl.nets.team import LearnerActor, TeamNetwork

BURST = 50
"""The most updates that the loop asks for at once. A run can be interrupted between two bursts."""
Critic = Callable[[Tensor, Tensor], Tensor]
"""states [B, n], actions [B, m] -> values [B]."""


class Played(NamedTuple):
    """An episode, or a piece of one, whose actions were drawn by the learner's `sampling` or `member_sampling`."""

    job: Job
    ids: tuple[int, int]
    """Where its steps lie in the replay memory: the first id, and the one after the last."""


class Lesson(NamedTuple):
    updates: int
    figures: dict[str, float]


class Learner(ABC):
    """Improves an actor from experience. Only `update` and the saved state have no default.

    An off-policy learner trains in `update`, while the next episodes are being played. An on-policy one trains in
    `observe`, so that the episodes planned right after it are played by its latest weights.
    """

    config_class: ClassVar[type[LearnerConfig]] = LearnerConfig
    engine_name: str = "torch"
    learns_from_all: ClassVar[bool] = True
    """False if others' episodes teach it little. It then starts again from a champion that clearly beats it."""
    actor_period: int = 1
    """Updates for each step of the actor."""
    stretch: int = 0
    """Above 0, it plays exactly this many steps between two calls of `observe`, where the env can be paused."""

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

    def due(self, owed: int) -> int:
        """How many updates it wants now, when `updates_per_step` owes it this many."""
        return owed

    def observe(self, played: Sequence[Played], replay: Experience) -> Lesson:
        """Take a round's sampled episodes, before the next round is planned."""
        return Lesson(0, {})

    def sampling(self, steps: int) -> Sampling | None:
        """How its own episodes draw their actions. None is the run's exploration noise."""
        return None

    def member_sampling(self, steps: int) -> Sampling | None:
        """How the members of its population draw theirs. None is without noise."""
        return None

    def learned_sampling(self) -> Sampling | None:
        """The distribution that it has learned around its actor's outputs, if that can be saved with the actor."""
        return None

    def explorers(self) -> tuple[Player, ...]:
        """Who plays each side in the learner's own episodes."""
        return self.network.players()

    def critic(self, side: int) -> Critic | None:
        """What a side's actions are worth, in scaled rewards; None for a learner with no such critic."""
        return None

    def improve(self, side: int, genomes: Tensor, replay: Experience, steps: int) -> Tensor:
        """A side's genomes [P, D] after so many gradient steps up the critic. Unchanged, where it can't."""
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
