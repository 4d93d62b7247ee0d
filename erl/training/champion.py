"""A side, its best actors so far, and the one rule that says which of them is its champion."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from erl.evolution.config import EvaluationConfig
from erl.play import Player, Sampling
from erl.training.shares import Records
from erl.training.source import TableRow
from erl.training.tournament import Result, mean_return


@dataclass(eq=False)
class Contender:
    player: Player
    source: str
    """start, learner, population or island."""
    ancestry: list[str]
    evidence: list[Result] = field(default_factory=list)
    """Episodes on seeds that played no part in choosing it."""
    sampling: Sampling | None = None
    """How it draws its actions, if it does."""

    @property
    def mean(self) -> float:
        return mean_return(self.evidence)

    def add(self, results: Sequence[Result], expired_before: int = 0) -> None:
        sound = [result for result in results if not math.isnan(result.episode_return)]
        self.evidence = [result for result in self.evidence if result.run_steps >= expired_before or not sound] + sound

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Contender":
        evidence = [Result(*result) for result in state["evidence"]]
        return cls(Player.from_state(state["player"]), state["source"], state["ancestry"], evidence)


def variance(groups: Iterable[Sequence[Result]]) -> float:
    """Of a return around its actor's mean, pooled over several actors. 0 while none has played twice."""
    returns = [np.array([result.episode_return for result in group]) for group in groups if len(group) > 1]
    squares = sum(float(np.square(own - own.mean()).sum()) for own in returns)
    return squares / max(1, sum(len(own) - 1 for own in returns))


def lead_error(first: Sequence[Result], second: Sequence[Result]) -> float:
    """The standard error of the difference of their means. Luck with a seed that both played cancels."""
    theirs = {result.seed: result.episode_return for result in second}
    pairs = [(result.episode_return, theirs[result.seed]) for result in first if result.seed in theirs]
    covariance = float(np.cov(pairs, rowvar=False)[0, 1]) if len(pairs) > 1 else 0.0
    squared = variance([first, second]) * (1 / len(first) + 1 / len(second))
    return math.sqrt(max(0.0, squared - 2 * covariance * len(pairs) / (len(first) * len(second))))


def is_clearly_ahead(first: Contender, second: Contender, errors: float) -> bool:
    """An actor with no evidence has broken the env in every episode."""
    if not first.evidence or not second.evidence:
        return bool(first.evidence)
    return first.mean - second.mean > errors * lead_error(first.evidence, second.evidence)


def leader(contenders: Sequence[Contender], errors: float) -> Contender:
    """The one whose mean is highest once it has been doubted by `errors` standard errors. Of equals, the first."""
    deviation = math.sqrt(variance(contender.evidence for contender in contenders))

    def doubted(contender: Contender) -> float:
        count = len(contender.evidence)
        return contender.mean - errors * deviation / math.sqrt(count) if count else -math.inf

    return max(contenders, key=doubted)


class Champion:
    """The learner's latest actor holds the title, unless the leader of the finalists is clearly ahead of it."""

    def __init__(self, config: EvaluationConfig, start: Contender, latest: Callable[[], Contender | None]) -> None:
        """`latest` gives the learner's actor as it is now, or None where no learner can play."""
        self.start = start
        self.latest = latest
        self.finalists: list[Contender] = []
        """The actors with the highest mean returns, whoever made them."""
        self.learner: Contender | None = None
        """The learner's actor as it last played. Its evidence stands for the latest one's."""
        self.challenger: Contender | None = None
        """An actor that waits for its first fresh episodes."""
        self.seeds_matter = False
        """Whether any actor has ever had two different returns."""
        self._config = config

    @property
    def rival(self) -> Contender | None:
        """Who holds the title, if the learner doesn't."""
        if not self.finalists:
            return None
        best = leader(self.finalists, self._config.standard_errors)
        if self.learner is None:
            return None if self.latest() else best
        return best if is_clearly_ahead(best, self.learner, self._config.standard_errors) or not self.latest() else None

    @property
    def measured(self) -> Contender | None:
        """The champion as it played."""
        return self.rival or self.learner

    @property
    def mean(self) -> float:
        return self.measured.mean if self.measured else math.nan

    @property
    def is_in_doubt(self) -> bool:
        return any(not contender.evidence for contender in self.finalists)

    def holder(self) -> Contender:
        """The champion as it is now."""
        return self.rival or self.latest() or self.start

    def add(self, contender: Contender, results: Sequence[Result]) -> None:
        """Take an actor's fresh episodes. Its episodes from the first half of the run so far expire."""
        contender.add(results, expired_before=results[-1].run_steps // 2)
        self.note_variety(contender.evidence)
        known = dict.fromkeys([contender, *self.finalists])  # of equals, the latest stays
        ranked = sorted((own for own in known if own.evidence), key=lambda own: -own.mean)
        self.finalists = ranked[: self._config.finalists]

    def forget(self) -> None:
        """The task has changed. The best finalist stays, and has to prove itself again."""
        self.finalists = [self.rival] if self.rival else self.finalists[:1]
        self.learner = None
        for contender in self.finalists:
            contender.evidence = []

    def note_variety(self, results: Sequence[Result]) -> None:
        self.seeds_matter |= len({result.episode_return for result in results}) > 1

    def known(self) -> list[Contender]:
        """All that it refers to, each once."""
        return list(dict.fromkeys(filter(None, [self.start, self.learner, self.challenger, *self.finalists])))

    def state_dict(self, others: Sequence[Contender]) -> dict[str, Any]:
        """`others` are stored with its own, so that one who is among both stays one."""
        everyone = list(dict.fromkeys([*self.known(), *others]))
        return {
            "contenders": [vars(contender) for contender in everyone],
            "learner": self.learner and everyone.index(self.learner),
            "challenger": self.challenger and everyone.index(self.challenger),
            "finalists": list(map(everyone.index, self.finalists)),
            "others": list(map(everyone.index, others)),
            "seeds_matter": self.seeds_matter,
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[Contender]:
        """Returns the `others`."""
        everyone = list(map(Contender.from_state, state["contenders"]))
        self.start = everyone[0]
        self.learner = None if state["learner"] is None else everyone[state["learner"]]
        self.challenger = None if state["challenger"] is None else everyone[state["challenger"]]
        self.finalists = [everyone[place] for place in state["finalists"]]
        self.seeds_matter = state["seeds_matter"]
        return [everyone[place] for place in state["others"]]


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

    def champion_row(self, holder: Contender, steps: int) -> TableRow:
        """For champions.csv."""
        return {
            "steps": steps,
            "side": self.name,
            "source": holder.source,
            "return": holder.mean,
            "episodes": len(holder.evidence),
            "ancestry": " > ".join(holder.ancestry),
        }


def champions(sides: Sequence[Side]) -> tuple[Player, ...]:
    return tuple(side.champion.holder().player for side in sides)
