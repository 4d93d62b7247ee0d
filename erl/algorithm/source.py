"""A source is whatever asks for episodes: the warm-up, the learner's exploration, a population, the trials."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from erl.episode import Episode, Job, Player

Row = dict[str, Any]
_MEASURE_STEPS, _MOST_MEASURE_EPISODES = 200, 10


def episodes_for(length: float | None) -> int:
    """How many episodes of this length it takes to measure a player: about 200 steps' worth, from 1 to 10."""
    return min(max(round(_MEASURE_STEPS / (length or math.inf)), 1), _MOST_MEASURE_EPISODES)


class Request(NamedTuple):
    job: Job
    tag: int | str = 0
    """Comes back with the episode, so that the source knows whose it is."""
    by_learner: bool = False
    """The learner's actor plays, so the episode counts as the learner's own in the replay memory."""


class Outcome(NamedTuple):
    request: Request
    episode: Episode
    ids: tuple[int, int]
    """Where its steps lie in the replay memory: the first id, and the one after the last."""
    earlier_ids: Sequence[tuple[int, int]] = ()
    """In many slots, those of the bundles that its team handed over before."""


class Score(NamedTuple):
    """How a source is doing on one side, for the allocator."""

    source: "Source"
    side: int
    returns: list[float]


@dataclass
class Report:
    """What a round showed: its rows for metrics.csv, generations.csv and champions.csv, and the sources' scores."""

    steps: int
    metrics: Row = field(default_factory=dict)
    generations: list[Row] = field(default_factory=list)
    champions: list[Row] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)


class Source(ABC):
    name: str
    """What its steps are counted under."""
    key: str
    """Tells it from the sources of other sides, in a checkpoint."""
    occasional = False
    """It has work only at times. A round doesn't wait for it, and it can't save up many steps."""
    may_overdraw = True
    """In a round with no length of its own, it plays all that it has, whatever its share."""

    @abstractmethod
    def plan(self, steps: int, length: float | None) -> list[Request]:
        """Its next jobs, as few as belong together; none if it must see their episodes first.

        `steps` is the run's count so far. `length` is how long its episodes have been, once any has ended.
        """

    @abstractmethod
    def record(self, outcomes: Sequence[Outcome]) -> None:
        """Take a round's episodes, in the order in which they were planned. There may be none."""

    @abstractmethod
    def conclude(self, report: Report) -> None:
        """Act on what has been recorded, and add what came of it to the report."""

    def inspect(self, episodes: Sequence[Episode]) -> None:  # noqa: B027
        """See everyone's episodes of a round first. An ErlError from here still lets the run be saved."""

    def spare(self, steps: int) -> Request:
        """What a slot with no job plays, while this source is the filler."""
        raise TypeError(f"{self.key} fills no slots")

    def widen(self, slots: float) -> None:  # noqa: B027
        """Its next jobs may take this many slots at once."""

    def head_start(self) -> float:
        """Episodes that it may play ahead of its share; or, if negative, that it saves up before it plays."""
        return 0.0

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Contestant(Source):
    """A source that tries to make a better player, and earns its steps by doing so."""

    patience: int
    """For how many steps of its own it is presumed to gain, whatever its checkups say."""
    promise = 1.0
    """How much it is presumed to gain in those, beside a learner."""
    builds_on: "Contestant | None" = None
    """Whose players it starts from. It then gains only what goes beyond everyone's."""
    is_learner = False

    @property
    def can_improve(self) -> bool:
        return True

    @abstractmethod
    def nominee(self, side: int) -> Player | None:
        """Its best player, if it has one that is new since `was_checked`."""

    def was_checked(self) -> None:
        """Its nominee has played a checkup."""
