"""Who is better: frozen actors play the same fresh seeds, and only those episodes decide."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from erl import seeds
from erl.play import Job, Played, Player, Sampling
from erl.state import Saved, Stateful

_VARIANCE_MEMORY = 0.5
"""The weight of earlier duels in the running variance."""


@dataclass(frozen=True, eq=False)
class Contender:
    """A frozen actor."""

    player: Player
    source: str
    """start, learner, population or island."""
    ancestry: list[str]
    mean: float = math.nan
    episodes: int = 0
    """Its latest mean return, and over how many."""
    sampling: Sampling | None = None
    """How it draws its actions, if it does."""
    is_mixed: bool = False
    """A mixed strategy. To earn more than it from a few opponents takes habits that another opponent could exploit."""

    @property
    def is_member(self) -> bool:
        return self.source in ("population", "island")


class Score(NamedTuple):
    """Of one episode."""

    episode_return: float
    """NaN if it broke down."""
    steps: int
    digest: int | None = None
    """Of all that was seen and paid, where that is at hand."""

    @classmethod
    def of(cls, job: Job, played: Played, agents: tuple[int, ...]) -> "Score":
        (result,), segment = played.results, played.segment
        is_at_hand = isinstance(segment.vector, np.ndarray) and len(segment) > 0
        parts = (segment.vector, segment.pixels, segment.reward) if is_at_hand else ()
        digest = zlib.crc32(b"".join(part.tobytes() for part in parts)) if is_at_hand else None
        return cls(result.return_of(job.counted(agents)), result.steps, digest)


def mean_return(returns: Sequence[float]) -> float:
    """An episode that broke down counts as the worst of the others."""
    sound = [value for value in returns if not math.isnan(value)]
    return fmean(sound + [min(sound)] * (len(returns) - len(sound))) if sound else math.nan


class Luck(Stateful):
    """How much an episode's seed matters."""

    variance: Saved[float]
    """Of one actor's returns across seeds, as a running mean over duels."""
    seeds_matter: Saved[bool | None]
    """None until an actor has played two. False while they have always given the same observations and rewards."""

    def __init__(self) -> None:
        self.variance, self.seeds_matter = 0.0, None

    def note_seeds(self, scores: Sequence[Score]) -> None:
        """Those of one actor."""
        digests = [score.digest for score in scores]
        if len(digests) > 1:
            self.seeds_matter = self.seeds_matter or None in digests or len(set(digests)) > 1

    def note_variance(self, variance: float) -> None:
        self.variance += (1 - _VARIANCE_MEMORY * bool(self.variance)) * (variance - self.variance)


class Length(NamedTuple):
    """Of an actor's play: at least so many episodes, and more until they hold so many steps."""

    episodes: int
    steps: int

    def is_reached(self, scores: Sequence[Score]) -> bool:
        return len(scores) >= self.episodes and sum(score.steps for score in scores) >= self.steps


@dataclass
class Duel:
    """The first entrant defends. All play a `brief` while, and those who lead it play on to the `full` length.

    Each batch at most doubles what they have played, so no guess at an episode's length can make it long.
    """

    entrants: list[Contender]
    seed: int
    brief: Length
    full: Length
    standard_errors: float
    variance: float = 0.0
    """The running one. A duel's own is too noisy to go by alone."""
    ends_when_clear: bool = True
    """Whether a challenger who `is_better` need not play on."""
    scores: list[list[Score]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.scores = self.scores or [[] for _ in self.entrants]

    def next_episodes(self) -> list[tuple[int, int]]:
        """The entrant and the seed of each, seed by seed. None once it is over."""
        played = len(self.scores[0])
        rivals = [k for k in range(1, len(self.entrants)) if len(self.scores[k]) == played]
        if not played or not any(self.brief.is_reached(scores) for scores in self.scores):
            length = self.brief
        else:
            rivals = [k for k in rivals if self.leads(k, 0) and not (self.ends_when_clear and self.is_better(k, 0))]
            is_full = any(self.full.is_reached(self.scores[k]) for k in (0, *rivals))
            if not rivals or is_full or self.entrants[0].is_mixed:
                return []
            length = self.full
        wanted = min(2 * played, length.episodes) if played < length.episodes else 2 * played
        numbers = range(played, max(wanted, self.brief.episodes))
        return [(k, seeds.episode_seed(self.seed, "episode", number)) for number in numbers for k in (0, *rivals)]

    def is_better(self, first: int, second: int, margin: float = 0.0) -> bool:
        """The one who broke the env less often is. Else the lead must exceed the margin by some standard errors.

        No duel can show that an actor is better than a mixed strategy.
        """
        return not self.entrants[second].is_mixed and self._lead(first, second, self.standard_errors) > margin

    def leads(self, first: int, second: int) -> bool:
        return self._lead(first, second, standard_errors=0) > 0

    def best_of(self, entrants: Sequence[int]) -> int:
        """Of equals, the first."""
        best = entrants[0]
        for entrant in entrants[1:]:
            best = entrant if self.leads(entrant, best) else best
        return best

    def measured(self, entrant: int) -> Contender:
        returns = [score.episode_return for score in self.scores[entrant]]
        return replace(self.entrants[entrant], mean=mean_return(returns), episodes=len(returns))

    def own_variance(self) -> float | None:
        """Of a return around its actor's mean, pooled. None if nobody has two."""
        each = [self._returns(entrant) for entrant in range(len(self.entrants))]
        sound = [returns[~np.isnan(returns)] for returns in each if (~np.isnan(returns)).sum() > 1]
        return fmean(float(returns.var(ddof=1)) for returns in sound) if sound else None

    def _returns(self, entrant: int) -> np.ndarray:
        return np.array([score.episode_return for score in self.scores[entrant]])

    def _lead(self, first: int, second: int, standard_errors: float) -> float:
        """Less so many standard errors, on the seeds that both have played. Luck with a seed cancels."""
        count = min(len(self.scores[first]), len(self.scores[second]))
        ours, theirs = self._returns(first)[:count], self._returns(second)[:count]
        if fewer_breaks := int(np.isnan(theirs).sum()) - int(np.isnan(ours).sum()):
            return math.copysign(math.inf, fewer_breaks)
        leads = (ours - theirs)[~np.isnan(ours - theirs)]
        if not len(leads):
            return 0.0
        variance = max(self.variance, float(leads.var(ddof=1)) if len(leads) > 1 else 0.0)
        return float(leads.mean()) - standard_errors * math.sqrt(variance / len(leads))
