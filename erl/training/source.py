"""A source is whatever asks for episodes: the warm-up, the learner's exploration, a population, an evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from erl.play import Job, Played, Result
from erl.state import Saved, Stateful

TableRow = dict[str, Any]


class Request(NamedTuple):
    job: Job
    counted_as: str
    """Whose steps they are: warm-up, explore, population, island or trial."""
    tag: int = 0
    """Comes back with the outcome, so that the source knows whose it is."""


class Outcome(NamedTuple):
    request: Request
    played: Played
    ids: Sequence[tuple[int, int]] = ()
    """Where its steps lie in the replay memory, if they were stored: each range's first id and the one after it."""

    @property
    def result(self) -> Result:
        """Of a job that is one episode."""
        return self.played.results[0]


class Situation(NamedTuple):
    """What a source plans by."""

    steps: int
    """The run's, so far."""
    slots: int
    free_slots: int
    longest_episode: int


@dataclass
class RoundReport:
    """What a round showed: its rows for metrics.csv, generations.csv and champions.csv."""

    steps: int
    metrics: TableRow = field(default_factory=dict)
    generations: list[TableRow] = field(default_factory=list)
    champions: list[TableRow] = field(default_factory=list)


class Source(Stateful, ABC):
    steps: Saved[int] = 0
    """How many its jobs have played."""

    @abstractmethod
    def plan(self, now: Situation) -> list[Request]:
        """Its next jobs, or none if it is not its turn. It is not asked again until they have all come back."""

    @abstractmethod
    def record(self, outcomes: Sequence[Outcome], report: RoundReport) -> None:
        """Take those jobs' outcomes, in the order in which they were planned, and report what came of them."""

    def teaches(self, request: Request, played: Played) -> bool:
        """Whether a learner that takes only its own episodes gets this one too."""
        return False

    @abstractmethod
    def forget(self) -> None:
        """The task has changed, so returns so far no longer compare with new ones. Its open jobs won't come back."""
