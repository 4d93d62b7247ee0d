"""The allocator alone decides what part of the steps each source gets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any, NamedTuple

from erl.algorithm.gains import Gains
from erl.algorithm.schedule import Shares
from erl.algorithm.source import Contestant, Score, Source
from erl.evolution.config import EvolutionConfig

_TRIAL_SHARE, _LEAST_TRIAL_SHARE, _MOST_FOR_ONE_SOURCE = 0.15, 0.02, 0.95
_LEAST_SHARE, _LEAST_SHARE_STEPS = 0.02, 20_000
"""What a source with no gains still gets. That falls in proportion, once it has had this many steps."""
_LEAST_WORTH, _LEAST_LEARNER_WORTH = 0.3, 0.5
"""A learner often starts far below an island that only stands still."""
_PRESUMED_STEPS = 500_000
"""A new source is presumed to gain as much again as the run has: in this many steps, or as many as the run took."""
_NOMINAL_SHARE = 1e-6
_FULL_EFFORT_SHARE = 0.25


class Claims(NamedTuple):
    """Who asks for one side's steps."""

    learner: Contestant | None
    populations: Sequence[Contestant]
    trials: Source
    checkups: Sequence[Source] = ()
    """They play whenever they are due, whatever their share."""

    @property
    def contestants(self) -> list[Contestant]:
        """Those that can play. The learner plays on even if it can't learn, when there is nobody else."""
        everyone = [*filter(None, [self.learner]), *self.populations]
        return [contestant for contestant in everyone if contestant.can_improve] or everyone


class Allocator(ABC):
    """An `urgent` source takes all steps while it is `active`. Otherwise every side gets an equal part."""

    def __init__(self, urgent: Sequence[Any], sides: Sequence[Claims], trial_share: float | None) -> None:
        """`trial_share` is by default half of what evolution leaves, within limits."""
        self._urgent = urgent
        self._sides = sides
        self._trial_share = trial_share

    def shares(self) -> Shares:
        """Each source's part of the next steps. They sum to 1, and a source that gets none is left out."""
        for source in self._urgent:
            if source.active:
                return {source: 1.0}
        shares: Shares = {}
        for side, claims in enumerate(self._sides):
            for source, share in self._side_shares(side, claims).items():
                shares[source] = shares.get(source, 0.0) + share
        total = sum(shares.values())
        return {source: share / total for source, share in shares.items() if share > 1e-9}

    def effort(self, source: Source) -> float:
        """The part of its usual work between episodes, such as the learner's updates, that a source is worth."""
        return 1.0

    def observe(self, scores: Sequence[Score]) -> None:  # noqa: B027
        """Take a round's scores."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _side_shares(self, side: int, claims: Claims) -> Shares: ...

    def _for_trials(self, left: float) -> float:
        if self._trial_share is None:
            return min(_TRIAL_SHARE, max(_LEAST_TRIAL_SHARE, left / 2))
        return max(_LEAST_TRIAL_SHARE, self._trial_share)


class FixedAllocator(Allocator):
    """The populations divide `evolution` equally, then come the trials, and the learner gets the rest."""

    def __init__(
        self, urgent: Sequence[Any], sides: Sequence[Claims], trial_share: float | None, evolution: float
    ) -> None:
        super().__init__(urgent, sides, trial_share)
        self._evolution = evolution

    def _side_shares(self, side: int, claims: Claims) -> Shares:
        if claims.learner is None or claims.learner not in claims.contestants:
            shares: Shares = dict.fromkeys(claims.populations, _MOST_FOR_ONE_SOURCE / len(claims.populations))
            return shares | {claims.trials: self._for_trials(2 * (1 - _MOST_FOR_ONE_SOURCE))}
        evolution = self._evolution if claims.populations else 0.0
        trials = self._for_trials(1 - evolution)
        if evolution < 0.01:  # someone must make the challengers
            trials = min(trials, _MOST_FOR_ONE_SOURCE)
        shares = {claims.learner: max(0.0, 1 - evolution - trials)}
        shares |= {population: evolution / len(claims.populations) for population in claims.populations}
        return shares | {claims.trials: trials}


class GainAllocator(Allocator):
    """Steps go by the square of what each source is expected to gain from one. `gains.py` says what that is."""

    def __init__(
        self, urgent: Sequence[Any], sides: Sequence[Claims], trial_share: float | None, spent: Mapping[str, int]
    ) -> None:
        """`spent` holds each source's steps so far, by its key."""
        super().__init__(urgent, sides, trial_share)
        self._spent = spent
        self._gains = [{contestant.key: Gains() for contestant in claims.contestants} for claims in sides]
        self._ranges = [[math.inf, -math.inf] for _ in sides]

    def effort(self, source: Source) -> float:
        parts = [self._contest(side, claims).get(source, 0.0) for side, claims in enumerate(self._sides)]
        return min(1.0, max(parts) / _FULL_EFFORT_SHARE)

    def observe(self, scores: Sequence[Score]) -> None:
        for source, side, returns in scores:
            if any(map(math.isnan, returns)):
                continue
            lowest, highest = self._ranges[side]
            self._ranges[side] = [min(lowest, fmean(returns)), max(highest, fmean(returns))]
            if isinstance(source, Contestant) and source.key in self._gains[side]:
                borrowed = [gains.record for gains in self._gains[side].values()] if source.builds_on else []
                age = sum(self._spent[own.key] for own in (source, source.builds_on) if own is not None)
                self._gains[side][source.key].add(returns, age, borrowed)

    def state_dict(self) -> dict[str, Any]:
        gains = [{key: asdict(gains) for key, gains in side.items()} for side in self._gains]
        return {"gains": gains, "ranges": self._ranges}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for side, saved in enumerate(state.get("gains", [])):  # format 1 has none, and its sources start as new
            self._gains[side] = {key: Gains(**gains) for key, gains in saved.items()}
            self._ranges[side] = state["ranges"][side]

    def _side_shares(self, side: int, claims: Claims) -> Shares:
        contest = self._contest(side, claims)
        trials = min(
            self._for_trials(contest.get(claims.learner, 0.0) if claims.learner else 0.0), _MOST_FOR_ONE_SOURCE
        )
        shares = {source: part * (1 - trials) for source, part in contest.items()}
        return shares | {claims.trials: trials} | dict.fromkeys(claims.checkups, _NOMINAL_SHARE)

    def _contest(self, side: int, claims: Claims) -> Shares:
        """The parts of what the trials leave."""
        ages = {source: self._spent[source.key] for source in claims.contestants}
        rates = {
            own: (self._gains[side][own.key].rate + self._presumed(side, own, ages)) * self._worth(side, own)
            for own in ages
        }
        weights = {source: (rate / max(rates.values())) ** 2 for source, rate in rates.items()}
        floors = {source: _LEAST_SHARE * min(1.0, _LEAST_SHARE_STEPS / max(age, 1)) for source, age in ages.items()}
        free = (1 - sum(floors.values())) / sum(weights.values())
        return {source: floors[source] + free * weights[source] for source in ages}

    def _presumed(self, side: int, source: Contestant, ages: Mapping[Contestant, int]) -> float:
        """The rate that a source is credited with, until its patience ends and that fades.

        The learner's is as high as anyone's, or a rival's early gains would starve it before it had shown its own.
        """
        lowest, highest = self._ranges[side]
        span = highest - lowest if highest > lowest else 1.0
        rate = source.promise * span / max(_PRESUMED_STEPS, sum(ages.values()))
        if source.is_learner:
            rivals = [self._gains[side][own.key].rate * self._worth(side, own) for own in ages if own is not source]
            rate = max(rate, max(rivals, default=0.0) / self._worth(side, source))
        return rate * min(1.0, source.patience / max(ages[source], 1)) ** 3

    def _worth(self, side: int, source: Contestant) -> float:
        """A gain far below the best record does little for the run. It counts by how far up its source has come."""
        lowest, highest = self._ranges[side]
        reached = self._gains[side][source.key].reached
        if source.builds_on or reached is None or highest <= lowest:
            return 1.0
        height = (reached - lowest) / (highest - lowest)
        return max(_LEAST_LEARNER_WORTH if source.is_learner else _LEAST_WORTH, height)


def build_allocator(
    config: EvolutionConfig, urgent: Sequence[Any], sides: Sequence[Claims], spent: Mapping[str, int]
) -> Allocator:
    trial_share = None if config.trial_share == "auto" else config.trial_share
    if sides[0].checkups:
        return GainAllocator(urgent, sides, trial_share, spent)
    return FixedAllocator(urgent, sides, trial_share, 0.0 if config.step_share == "auto" else config.step_share)
