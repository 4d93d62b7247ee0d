"""A side, and who its champion is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from erl.play import Job, Played, Player
from erl.state import Saved, Stateful
from erl.training.duel import Contender, Luck
from erl.training.shares import Records
from erl.training.source import RoundReport, TableRow


class Champion(Stateful):
    """The learner's latest actor is the champion, unless the incumbent was better in their last duel."""

    start: Saved[Contender]
    incumbent: Saved[Contender | None]
    """The best frozen actor so far."""
    incumbent_is_better: Saved[bool]
    learner: Saved[Contender | None]
    """The learner's actor as it last played without noise."""
    challenger: Saved[Contender | None]
    """A generation's fittest, who waits for a duel. Its mean is its fitness, which may be luck."""
    luck: Saved[Luck]

    def __init__(self, start: Contender, is_trained: bool, latest: Callable[[], Contender | None]) -> None:
        """`latest` gives the learner's actor as it is now, or None where no learner can play."""
        self.start, self.latest = start, latest
        self.incumbent, self.incumbent_is_better = start if is_trained else None, is_trained
        self.learner = self.challenger = None
        self.luck = Luck()

    @property
    def other_than_learner(self) -> Contender | None:
        """The champion, if that is not the learner."""
        return self.incumbent if self.incumbent and (self.incumbent_is_better or self.latest() is None) else None

    @property
    def measured(self) -> Contender | None:
        """The champion as it last played."""
        return self.other_than_learner or self.learner

    @property
    def mean(self) -> float:
        return self.measured.mean if self.measured else math.nan

    def current(self) -> Contender:
        return self.other_than_learner or self.latest() or self.start

    def forget(self) -> None:
        """The task has changed. The incumbent stays, and the next duel shows what it is worth now."""
        self.incumbent = self.incumbent and replace(self.incumbent, mean=math.nan, episodes=0)
        self.challenger = self.challenger and replace(self.challenger, mean=math.nan)
        self.learner, self.incumbent_is_better = None, False
        self.luck.seeds_matter = self.luck.seeds_matter or None


@dataclass(frozen=True)
class Side:
    """The agents that share a genome, a return and a champion. Most envs have one side."""

    index: int
    name: str
    agents: tuple[int, ...]
    champion: Champion
    records: Records

    def column(self, name: str) -> str:
        """The column of metrics.csv that holds this side's metric."""
        return f"{name}/{self.name}" if self.index else name

    def note_learner(self, learner: Contender, own_steps: int, report: RoundReport) -> None:
        """The learner's actor has played without noise, in a generation or a duel."""
        self.champion.learner = learner
        self.records.note_learner(learner.mean, own_steps, is_noiseless=True)
        report.metrics[self.column("learner_return")] = learner.mean

    def is_beyond_learner(self, job: Job, played: Played) -> bool:
        """Such an episode shows the learner something new, even if its player was only lucky."""
        returns = (result.return_of(job.counted(self.agents)) for result in played.results if result.complete)
        return any(map(self.records.is_beyond_learner, returns))

    def champion_row(self, champion: Contender, steps: int) -> TableRow:
        """For champions.csv."""
        return {
            "steps": steps,
            "side": self.name,
            "source": champion.source,
            "return": champion.mean,
            "episodes": champion.episodes,
            "ancestry": " > ".join(champion.ancestry),
        }


def champions(sides: Sequence[Side]) -> tuple[Player, ...]:
    return tuple(side.champion.current().player for side in sides)
