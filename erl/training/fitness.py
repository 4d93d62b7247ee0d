"""A generation's members play the same fresh seeds, against the same opponents, until each has played enough."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from erl import seeds
from erl.training.duel import Score


class Enough(NamedTuple):
    """At least so many episodes, and then more until they hold so many steps, up to the most."""

    episodes: int
    steps: int
    most_episodes: int = 0

    def missing(self, scores: Sequence[Score]) -> int:
        """How many more episodes to ask for now. An actor that broke the env plays no more.

        It is at most as many as were played, since one short episode says little of the next one's length.
        """
        if not scores:
            return self.episodes
        if any(math.isnan(score.episode_return) for score in scores):
            return 0
        for_steps = math.ceil(self.steps * len(scores) / sum(score.steps for score in scores))
        return max(0, max(self.episodes, min(for_steps, self.most_episodes, 2 * len(scores))) - len(scores))


@dataclass
class Trials:
    seed: int
    enough: Enough
    scores: list[list[Score]]
    """Each member's."""

    @classmethod
    def of(cls, members: int, seed: int, enough: Enough) -> "Trials":
        return cls(seed, enough, [[] for _ in range(members)])

    @property
    def is_over(self) -> bool:
        return not any(map(self.enough.missing, self.scores))

    def next_episodes(self) -> list[tuple[int, int]]:
        """The member and the seed of each episode that is known to be needed."""
        return [
            (member, seeds.episode_seed(self.seed, "episode", number))
            for member, scores in enumerate(self.scores)
            for number in range(len(scores), len(scores) + self.enough.missing(scores))
        ]

    def fitness(self, member: int) -> float:
        """NaN if it has broken the env."""
        scores = self.scores[member]
        return fmean(score.episode_return for score in scores) if scores else math.nan
