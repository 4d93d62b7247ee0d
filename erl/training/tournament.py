"""Several actors play the same fresh seeds, against the same opponents, until each has played enough."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from erl import seeds
from erl.play import Episode, Job


class Result(NamedTuple):
    """Of one episode. The return is NaN if it broke down."""

    seed: int
    episode_return: float
    steps: int
    run_steps: int
    """When it was played."""


class Enough(NamedTuple):
    """At least so many episodes, and then more until they hold so many steps."""

    episodes: int
    steps: int
    most_episodes: float = math.inf

    def missing(self, results: Sequence[Result]) -> int:
        """How many more episodes to ask for now. An actor that broke the env plays no more."""
        if not results:
            return self.episodes
        if any(math.isnan(result.episode_return) for result in results):
            return 0
        played = sum(result.steps for result in results)
        for_steps = math.ceil(self.steps * len(results) / max(played, 1))
        return max(0, int(max(self.episodes, min(for_steps, self.most_episodes))) - len(results))


def mean_return(results: Sequence[Result]) -> float:
    return fmean(result.episode_return for result in results) if results else math.nan


@dataclass
class Tournament:
    seed: int
    enough: Enough
    results: list[list[Result]] = field(default_factory=list)
    """Each entrant's."""

    @classmethod
    def of(cls, entrants: int, seed: int, enough: Enough) -> "Tournament":
        return cls(seed, enough, [[] for _ in range(entrants)])

    @property
    def is_over(self) -> bool:
        return not any(map(self.enough.missing, self.results))

    def next_episodes(self) -> list[tuple[int, int]]:
        """The entrant and the seed of each episode that is known to be needed."""
        return [
            (entrant, seeds.episode_seed(self.seed, "episode", number))
            for entrant, results in enumerate(self.results)
            for number in range(len(results), len(results) + self.enough.missing(results))
        ]

    def record(self, entrant: int, job: Job, episode: Episode, agents: tuple[int, ...], run_steps: int) -> None:
        self.results[entrant].append(Result(job.seed, episode.return_of(job.counted(agents)), episode.steps, run_steps))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Tournament":
        results = [[Result(*result) for result in own] for own in state["results"]]
        return cls(state["seed"], Enough(*state["enough"]), results)
