"""A source is whatever asks for episodes: the learner's exploration, a population, an evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from erl.envs.numbers import mean_stats
from erl.play import Episode, Job, unbundled
from erl.state import Stateful

TableRow = dict[str, Any]


class Request(NamedTuple):
    job: Job
    counted_as: str
    """Whose steps they are: warm-up, explore, population, island or trial."""
    tag: int = 0
    """Comes back with the episode, so that the source knows whose it is."""


class Outcome(NamedTuple):
    request: Request
    episode: Episode
    ids: Sequence[tuple[int, int]] = ()
    """Where its steps lie in the replay memory, if they were stored: each range's first id and the one after it."""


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


def fresh_return(played: Sequence[Outcome], side: tuple[int, ...]) -> TableRow:
    """A side's mean over the episodes that have just ended, whoever played them."""
    returns = []
    for request, episode, _ in played:
        if agents := request.job.counted(side):
            returns += [own.return_of(agents) for own in unbundled([episode]) if own.complete]
    return {"episode_return": fmean(returns)} if returns else {}


def env_numbers(played: Sequence[Outcome]) -> TableRow:
    return {f"env/{name}": value for name, value in mean_stats(own.episode.stats for own in played).items()}


class Source(Stateful, ABC):
    key: str
    """Its name in a checkpoint."""
    steps = 0
    """How many its jobs have played."""

    @abstractmethod
    def plan(self, now: Situation) -> list[Request]:
        """Its next jobs, or none if it is not its turn. It is not asked again until they have all come back."""

    @abstractmethod
    def record(self, outcomes: Sequence[Outcome], report: RoundReport) -> None:
        """Take those jobs' episodes, in the order in which they were planned, and report what came of them."""

    @abstractmethod
    def forget(self) -> None:
        """Returns so far no longer compare with new ones. Its open jobs won't come back."""
