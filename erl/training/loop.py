"""The round: play the planned jobs while the learner trains, store the segments, and hand out the results."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from erl.envs.numbers import mean_numbers
from erl.play import Batch, Played, results_of, success_rate
from erl.state import Saved, Stateful
from erl.training.champion import Side, champions
from erl.training.evaluation import Evaluation
from erl.training.exploration import Explorer
from erl.training.health import Health
from erl.training.league import League
from erl.training.learning import Learning
from erl.training.population import Population
from erl.training.schedule import Schedule
from erl.training.source import Outcome, RoundReport, Source, TableRow
from erl.training.store import Store

Play = Callable[[Batch, Callable[[], bool]], list[Played]]
"""Plays a batch of jobs. Meanwhile it calls the given function, until that returns False."""


class Loop(Stateful):
    """The warm-up is a loop with one source and no learner. The rest of a run is another, with all its parts."""

    explorer: Saved[Explorer]
    evaluations: Saved[list[Evaluation]]
    populations: Saved[list[Population]]
    learning: Saved[Learning | None]
    schedule: Saved[Schedule]

    def round(self, play: Play, steps_left: float) -> RoundReport:
        batch = self.schedule.batch(steps_left, str(self._store.replay.device))
        played = self._to_learn_from(play(batch, self._learn))
        self._inspect(played)
        self.is_mid_round = True

        outcomes = self._count_and_store(played)
        report = RoundReport(self._steps.total(), self._metrics(outcomes))
        self._league.rate(outcome for outcome in outcomes if outcome.request.counted_as in ("explore", "trial"))
        self._teach(outcomes)
        for source, finished in self.schedule.settle(outcomes).items():
            source.record(finished, report)  # a population tells its evolver, and an evaluation finds the champion
        return report

    def __init__(
        self,
        store: Store,
        health: Health,
        league: League,
        sides: Sequence[Side],
        steps: Counter[str],
        schedule: Schedule,
        learning: Learning | None = None,
    ) -> None:
        """`steps` are the run's, by whom they count for."""
        self._store, self._health, self._league, self._sides, self._steps = store, health, league, sides, steps
        self.schedule, self.explorer, self.learning = schedule, schedule.explorer, learning
        self.evaluations = [source for source in schedule.sources if isinstance(source, Evaluation)]
        self.populations = [source for source in schedule.sources if isinstance(source, Population)]
        self.is_mid_round = False
        """The planned jobs are part of the state, so a run can be saved but from the storing to the next plan."""

    def _learn(self) -> bool:
        """Only in rounds whose steps count for it, so that the rounds between them can't change what it learns."""
        if self.learning is None:
            return False
        return (self.schedule.learner_plays or self.learning.takes_all_episodes) and self.learning.update()

    def _to_learn_from(self, played: Sequence[Played]) -> list[Played]:
        owners = zip(self.schedule.owners(played), played, strict=True)
        return [self._league.to_learn_from(request.job, each) for (_, request), each in owners]

    def _inspect(self, played: Sequence[Played]) -> None:
        """An ErlError from here still lets the run be saved."""
        self._health.inspect(played)
        self._store.inspect([played[k] for k in self._to_store(played)])
        for population in self.populations:
            population.inspect(played)

    def _is_for_learner(self, source: Source) -> bool:
        return source is self.explorer or self.learning is None or self.learning.takes_all_episodes

    def _to_store(self, played: Sequence[Played]) -> list[int]:
        owners = enumerate(self.schedule.owners(played))
        return [
            k for k, (source, request) in owners if self._is_for_learner(source) or source.teaches(request, played[k])
        ]

    def _count_and_store(self, played: Sequence[Played]) -> list[Outcome]:
        owners = self.schedule.owners(played)
        for (source, request), each in zip(owners, played, strict=True):
            source.steps += each.steps
            self._steps[request.counted_as] += each.steps
        kept = self._to_store(played)
        stored = self._store.add([played[k] for k in kept], [owners[k][1].counted_as == "explore" for k in kept])
        ids = {k: [own] for k, own in zip(kept, stored, strict=True)}
        if self.learning is not None:
            self.learning.count(sum(played[k].steps for k in kept if self._is_for_learner(owners[k][0])))
        return [Outcome(owners[k][1], each, ids.get(k, [])) for k, each in enumerate(played)]

    def _metrics(self, outcomes: Sequence[Outcome]) -> TableRow:
        """Without the env's numbers where only members played, which would be spikes in the learner's curves."""
        row: TableRow = {}
        returns = [
            result.return_of(agents)
            for request, played, _ in outcomes
            if (agents := request.job.counted(self._sides[0].agents))
            for result in played.results
            if result.complete
        ]
        if returns:
            row["episode_return"] = fmean(returns)
        if self.schedule.learner_plays or self.learning is None:
            numbers = mean_numbers(outcome.played.numbers for outcome in outcomes)
            row |= {f"env/{name}": value for name, value in numbers.items()}
        if (rate := success_rate(results_of(outcome.played for outcome in outcomes))) is not None:
            row["training_success_rate"] = rate
        return row

    def _teach(self, outcomes: Sequence[Outcome]) -> None:
        """An on-policy learner trains here, so that the next jobs get its latest weights."""
        if self.learning is not None:
            self.learning.observe(outcomes)
            if self.learning.learner.diverged and not self.learning.given_up:
                self.learning.restart(champions(self._sides), self._steps.total())
