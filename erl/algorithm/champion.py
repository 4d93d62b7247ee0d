"""A side's best actor so far, and the trials that a challenger must pass to replace it."""

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from erl.episode import Player

HOLDER, CHALLENGER = "holder", "challenger"
FEWEST_EPISODES, MOST_EPISODES = 2, 5
_REMEMBERED = 20
_CLEAR_LEAD = 3.0  # standard errors
_REVIEW_PERIOD = 4  # trials


@dataclass
class Contender:
    player: Player
    source: str
    """start, learner, population or island."""
    ancestry: list[str]
    returns: list[float] = field(default_factory=list)
    claim: float = math.nan
    """The fitness that got it nominated. Being the best of many, that is biased, and never counts in a trial."""

    @property
    def mean(self) -> float:
        return fmean(self.returns) if self.returns else math.nan


class Champion:
    """A challenger plays fresh seeds, and is dropped as soon as it is behind.

    It wins with a clear lead after two episodes, or any lead after five. Where the lead is within its own spread
    the champion plays the same seeds, so neither a lucky start state nor its own early luck decides.
    """

    def __init__(self, player: Player, origin: str) -> None:
        self.holder = Contender(player, "start", [origin])
        self.challenger: Contender | None = None
        self.waiting: Contender | None = None
        self.trials = 0
        self._rivals: list[float] = []  # the holder's return on the seed of each of the challenger's, or NaN
        self._planned = 0

    def nominate(self, candidate: Contender) -> None:
        known = [c.player.genome for c in (self.holder, self.challenger) if c is not None]
        if math.isnan(candidate.claim) or any(np.array_equal(candidate.player.genome, genome) for genome in known):
            return
        if not candidate.claim <= self.holder.mean and (self.waiting is None or candidate.claim > self.waiting.claim):
            self.waiting = candidate

    def next_bout(self, learner: Contender | None) -> list[tuple[str, Contender]]:
        """Who should play the next seed. The learner and the population's nominee take turns to challenge."""
        if self.challenger is None and not self._planned:
            if self.waiting is not None and self.waiting.claim <= self.holder.mean:
                self.waiting = None
            if self.waiting is not None and (learner is None or self.trials % 2):
                self.challenger, self.waiting = self.waiting, None
            else:
                self.challenger = learner
            self.trials += self.challenger is not None
        played = len((self.challenger or self.holder).returns) + self._planned
        if played >= MOST_EPISODES:
            return []
        self._planned += 1
        if self.challenger is None:
            return [(HOLDER, self.holder)]
        review = len(self.holder.returns) < FEWEST_EPISODES or (not played and self.trials % _REVIEW_PERIOD == 0)
        leads = [] if review else self._leads()
        close = played > 0 and not (leads and fmean(leads) > _CLEAR_LEAD * np.std(self.holder.returns, ddof=1))
        return [(CHALLENGER, self.challenger)] + [(HOLDER, self.holder)] * (review or close)

    def record(self, who: str, result: float) -> None:
        """In the order of `next_bout`."""
        if who == CHALLENGER:
            assert self.challenger is not None
            self.challenger.returns.append(result)
            self._rivals.append(math.nan)
        elif not math.isnan(result):
            self.holder.returns = [*self.holder.returns, result][-_REMEMBERED:]
            if self._rivals:
                self._rivals[-1] = result

    def judge(self) -> bool:
        """End a round. Returns whether there is a new champion."""
        self._planned, challenger = 0, self.challenger
        if challenger is None or not challenger.returns:
            return False
        count, leads = len(challenger.returns), self._leads()
        ahead = not math.isnan(challenger.mean) and (not self.holder.returns or fmean(leads) > 0)
        crowned = ahead and count >= FEWEST_EPISODES and (count >= MOST_EPISODES or self._is_clear(leads, count))
        if crowned:
            self.holder = challenger
        if crowned or not ahead:
            self.challenger, self._rivals = None, []
        return crowned

    def opponent_changed(self) -> None:
        """Returns against the old opponent no longer compare, so keep just enough to report."""
        self.holder.returns = [self.holder.mean] if self.holder.returns else []

    def _leads(self) -> list[float]:
        assert self.challenger is not None
        pairs = zip(self.challenger.returns, self._rivals, strict=True)
        return [own - (self.holder.mean if math.isnan(rival) else rival) for own, rival in pairs]

    def _is_clear(self, leads: list[float], count: int) -> bool:
        if not leads or len(self.holder.returns) < FEWEST_EPISODES:
            return False
        spread = max(np.std(values, ddof=1) for values in (leads, self.holder.returns) if len(values) > 1)
        return bool(fmean(leads) > _CLEAR_LEAD * spread / math.sqrt(count))

    def state_dict(self) -> dict[str, Any]:
        contenders = [None if c is None else dict(vars(c)) for c in (self.holder, self.challenger, self.waiting)]
        return {"contenders": contenders, "trials": self.trials, "rivals": self._rivals, "planned": self._planned}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.holder, self.challenger, self.waiting = (
            c and Contender(**c | {"player": Player(*c["player"])}) for c in state["contenders"]
        )
        self.trials, self._rivals, self._planned = state["trials"], state["rivals"], state["planned"]
