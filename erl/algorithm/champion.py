"""A side's best actor so far, and the trials that a challenger must pass to replace it."""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from erl.episode import Player

HOLDER, CHALLENGER = "holder", "challenger"
FEWEST_EPISODES, MOST_EPISODES = 2, 5
_REMEMBERED = 20
_CLEAR_LEAD = 3.0  # standard errors
_REVIEW_PERIOD = 4  # trials


def deviation(returns: list[float]) -> float:
    return float(np.std(returns, ddof=1))


@dataclass
class Contender:
    player: Player
    source: str
    """start, learner, population or island."""
    ancestry: list[str]
    returns: list[float] = field(default_factory=list)
    """Of its latest episodes in trials."""
    claims: list[float] = field(default_factory=list)
    """The returns that got it nominated. They are the best of many, or noisy, and never count in a trial."""
    confirming: list[float] = field(default_factory=list)
    """Those since it has seemed to reach the run's target."""

    @property
    def claim(self) -> float:
        return fmean(self.claims) if self.claims else math.nan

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
        self._refuted: dict[str, float] = {}  # by source: the largest lead that it claimed, and a trial didn't find

    def nominate(self, candidate: Contender) -> None:
        known = [c.player for c in (self.holder, self.challenger) if c is not None]
        if math.isnan(candidate.claim) or any(map(candidate.player.equals, known)):
            return
        if not candidate.claim <= self.holder.mean and (self.waiting is None or candidate.claim > self.waiting.claim):
            self.waiting = candidate

    def next_bout(self, learner: Contender | None) -> list[tuple[str, Contender]]:
        """Who should play the next seed."""
        if self.challenger is None and not self._planned:
            self.challenger = self._next_challenger(learner)
            self.trials += self.challenger is not None
        played = len((self.challenger or self.holder).returns) + self._planned
        if played >= MOST_EPISODES:
            return []
        self._planned += 1
        if self.challenger is None:
            return [(HOLDER, self.holder)]
        if self._holder_plays_too(played):
            return [(CHALLENGER, self.challenger), (HOLDER, self.holder)]
        return [(CHALLENGER, self.challenger)]

    def _next_challenger(self, learner: Contender | None) -> Contender | None:
        """The learner and the populations' nominee take turns, unless the learner claims more."""
        if self.waiting is not None and self.waiting.claim <= self.holder.mean:
            self.waiting = None
        if self.waiting is None:
            return learner
        if learner is not None and (self.trials % 2 == 0 or learner.claim > self.waiting.claim):
            return learner
        nominee, self.waiting = self.waiting, None
        return nominee

    def _holder_plays_too(self, played: int) -> bool:
        if len(self.holder.returns) < FEWEST_EPISODES:
            return True
        if not played:
            return self.trials % _REVIEW_PERIOD == 0
        leads = self._leads()
        return not (leads and fmean(leads) > _CLEAR_LEAD * deviation(self.holder.returns))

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
            self._refuted.pop(challenger.source, None)
        elif not ahead and (claimed := challenger.claim - self.holder.mean) > self._refuted.get(challenger.source, 0):
            self._refuted[challenger.source] = claimed
        if crowned or not ahead:
            self.challenger, self._rivals = None, []
        return crowned

    def best(self, learner: Contender | None) -> Contender:
        """Whom to save now: the holder, unless someone whose trial is not over has episodes that are clearly better.

        Its `returns` are those episodes'. A claim is doubted by twice the largest lead that its source claimed in vain.
        """
        if len(self.holder.returns) < FEWEST_EPISODES:
            return self.holder
        options = [(self.holder.mean, self.holder)]
        if self.challenger is not None and self.challenger.returns:
            options.append((self.challenger.mean - self._error(self.challenger.returns), self.challenger))
        for claimant, errors in (learner, 1), (self.waiting, _CLEAR_LEAD):
            if claimant is not None and claimant.claims:
                doubt = errors * self._error(claimant.claims) + 2 * self._refuted.get(claimant.source, 0)
                options.append((claimant.claim - doubt, replace(claimant, returns=claimant.claims)))
        return max(options, key=lambda option: option[0])[1]

    def best_trained(self, learner: Contender) -> Contender:
        """The same, but a holder with its first weights and too few returns to judge by yields to the highest claim."""
        if self.holder.source != "start" or len(self.holder.returns) >= FEWEST_EPISODES:
            return self.best(learner)
        others = [own for own in (self.challenger, self.waiting) if own is not None and own.source != learner.source]
        return max([learner, *others], key=lambda own: own.claim)  # nothing beats a learner's NaN

    def _error(self, returns: list[float]) -> float:
        """The standard error of their lead over the holder. A single one is taken to vary as the holder's do."""
        held = self.holder.returns
        spread = deviation(returns if len(returns) > 1 else held)
        return math.sqrt(spread**2 / len(returns) + deviation(held) ** 2 / len(held))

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
        spread = max(deviation(values) for values in (leads, self.holder.returns) if len(values) > 1)
        return fmean(leads) > _CLEAR_LEAD * spread / math.sqrt(count)

    def state_dict(self) -> dict[str, Any]:
        contenders = [None if c is None else dict(vars(c)) for c in (self.holder, self.challenger, self.waiting)]
        return {
            "contenders": contenders,
            "trials": self.trials,
            "rivals": self._rivals,
            "planned": self._planned,
            "refuted": self._refuted,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.holder, self.challenger, self.waiting = (
            c and Contender(**c | {"player": Player.from_state(c["player"])}) for c in state["contenders"]
        )
        self.trials = state["trials"]
        self._rivals = state["rivals"]
        self._planned = state["planned"]
        self._refuted = state["refuted"]
