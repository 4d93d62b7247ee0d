"""The allocator alone decides what part of the steps each source gets."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Protocol

from erl.algorithm.exploration import Exploration
from erl.algorithm.population import Population
from erl.algorithm.progress import Progress
from erl.algorithm.schedule import Shares
from erl.algorithm.source import Score, Source
from erl.algorithm.trials import Trials
from erl.config.schema import Config

_TRIAL_SHARE, _LEAST_TRIAL_SHARE, _MOST_FOR_ONE_SOURCE = 0.15, 0.02, 0.95


class Allocator(Protocol):
    def shares(self, steps: int) -> Shares:
        """Each source's part of the next steps. They sum to 1, and a source that gets none is left out."""

    def observe(self, scores: Sequence[Score], steps: int) -> None:
        """Take the scores of a round that ended at `steps`."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class ThresholdAllocator:
    """Populations get what `Progress` grants them, or the config's fixed share; then trials; the learner the rest."""

    def __init__(
        self,
        config: Config,
        urgent: Sequence[Any],
        exploration: Exploration,
        trials: Sequence[Trials],
        populations: Sequence[Sequence[Population]],
    ) -> None:
        """`trials` and `populations` have an entry for each side. An `urgent` source takes all steps while `active`."""
        self._config = config.evolution
        self._has_learner = config.learner.enabled
        self._urgent = urgent
        self._exploration = exploration
        self._trials = trials
        self._populations = populations
        self._progress = [Progress() for _ in trials]

    def shares(self, steps: int) -> Shares:
        for source in self._urgent:
            if source.active:
                return {source: 1.0}
        shares: Shares = {}
        for side, trials in enumerate(self._trials):
            own = self._population_shares(side, steps)
            own[trials] = self._trial_share(sum(own.values()))
            shares |= {source: share / len(self._trials) for source, share in own.items()}
        rest = max(0.0, 1 - sum(shares.values())) if self._has_learner else 0.0
        shares = {self._exploration: rest, **shares}
        total = sum(shares.values())
        return {source: share / total for source, share in shares.items() if share > 1e-9}

    def observe(self, scores: Sequence[Score], steps: int) -> None:
        for source, side, best, mean in scores:
            progress = self._progress[side]
            if source is self._exploration:
                progress.learner_scored(mean, steps)
            elif source is self._trials[side]:
                progress.champion_scored(mean, self._trials[side].side.champion.holder.source, steps)
            elif source.name == "island":
                progress.island_scored(best, mean)

    def _population_shares(self, side: int, steps: int) -> dict[Source, float]:
        if not self._has_learner:
            return dict.fromkeys(self._populations[side], _MOST_FOR_ONE_SOURCE)
        granted = self._progress[side].shares(self._trials[side].side.champion.holder.mean, steps)
        shares: Shares = {population: granted[population.name] for population in self._populations[side]}
        if self._config.step_share == "auto":
            return shares
        total = sum(shares.values())
        return {population: self._config.step_share * share / total for population, share in shares.items()}

    def _trial_share(self, evolution: float) -> float:
        if self._config.trial_share == "auto":
            left = (1 - evolution) / 2 if self._has_learner else 1 - evolution
            return min(_TRIAL_SHARE, max(_LEAST_TRIAL_SHARE, left))
        share = max(_LEAST_TRIAL_SHARE, self._config.trial_share)
        return share if evolution > 0.01 else min(share, _MOST_FOR_ONE_SOURCE)  # someone must make the challengers

    def state_dict(self) -> dict[str, Any]:
        return {"sides": [asdict(progress) for progress in self._progress]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._progress = [Progress(**progress) for progress in state["sides"]]
