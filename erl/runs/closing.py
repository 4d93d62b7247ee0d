"""Episodes outside a run's budget: a duel that chooses the policy, and then a test, which chooses nothing."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple

from erl import seeds
from erl.collect.rollouts import Rollouts
from erl.play import FIXED, RANDOM, Batch, Job, Played, Result, success_rate
from erl.policy.repertoire import Repertoire
from erl.runs.baseline import baseline_returns
from erl.runs.elites import play_elites
from erl.training.duel import Contender, Score
from erl.training.evaluation import champion_of
from erl.training.training import Training

log = logging.getLogger(__name__)


class Choice(NamedTuple):
    champions: Sequence[Contender]
    """For each side."""
    steps: int = 0
    """What it took to choose them, outside the run's budget."""


class Test(NamedTuple):
    returns: dict[str, list[float]]
    """By side."""
    success_rate: float | None
    repertoire: Repertoire | None = None
    repertoire_metrics: Mapping[str, float] = MappingProxyType({})
    """Its coverage and QD score. Only a run's last test has these two."""
    games: Mapping[str, Mapping[str, int]] = MappingProxyType({})
    """By the kind of opponent: the wins, draws and losses of all the trained sides."""
    baseline: Sequence[float] = ()
    """Its returns on the same seeds, in a run's last test."""


UNTESTED = Test({}, None)


def due_tests(training: Training, rollouts: Rollouts, latest: int, steps: int) -> Iterator[int]:
    """The multiples of `test.every` that a round passes on its way to `steps`, and that are far enough apart."""
    every = training.config.test.every
    if not every or not training.config.test.episodes:
        return
    spacing = 0 if rollouts.tests_aside else training.loop.schedule.test_spacing
    for due in range(max(latest + every, -(-training.steps // every) * every), steps, every):
        if due - latest >= spacing:
            yield (latest := due)


@dataclass
class Examiner:
    """It changes nothing in the run. Where time runs out, a duel and a test shrink to one episode for each actor."""

    training: Training
    rollouts: Rollouts
    is_last: bool = False
    """Whether the run is over. It is then judged on the task that its lessons lead to, however far it has come."""

    def choose(self, deadline: float = math.inf) -> Choice:
        """Each side's champion, by a duel between the learner's present actor and the incumbent."""
        if self.training.reached:
            return Choice(self.training.best())
        chosen = [self._duel(side, deadline) for side in range(len(self.training.sides))]
        return Choice([champion for champion, _ in chosen], sum(steps for _, steps in chosen))

    def _duel(self, side: int, deadline: float) -> tuple[Contender, int]:
        training, evaluation = self.training, self.training.evaluations[side]
        at_once = training.config.evaluation.episodes if training.facts.takes_turns else 0  # more cost no more time
        duel, steps = evaluation.closing_duel(self._learners(side), fewest_seeds=max(2, at_once)), 0
        if len(duel.entrants) == 1:
            return duel.entrants[0], 0
        while (wanted := duel.next_episodes()) and not (steps and time.time() > deadline):
            jobs = [evaluation.job(duel.entrants[entrant], seed) for entrant, seed in wanted]
            entrants = len(dict(wanted))
            played = self._play(jobs, deadline, at_least=0 if steps else entrants)
            steps += sum(each.steps for each in played)
            for (entrant, _), job, each in zip(
                wanted[: len(played) // entrants * entrants], jobs, played, strict=False
            ):
                duel.scores[entrant].append(Score.of(job, each, training.sides[side].agents))
        return champion_of(duel), steps

    def _learners(self, side: int) -> list[Contender]:
        """Its averaged actor. At the end also its last weights, and those as they draw their actions."""
        training = self.training
        averaged = training.sides[side].champion.latest()
        if averaged is None or training.learning is None or not self.is_last:
            return [averaged] if averaged else []
        learner = training.learning.learner
        last = replace(averaged, player=learner.network.player(side))
        sampling = learner.learned_sampling()
        if sampling is None or training.league.is_game or not training.learning.updates:
            return [averaged, last]
        return [averaged, last, replace(last, sampling=sampling)]

    def test(self, champions: Sequence[Contender], deadline: float = math.inf) -> Test:
        """Each trained seat is tested on its own, against the opponents that a duel meets."""
        training, games, returns = self.training, list[tuple[Job, Result]](), {}
        names, seats = list(training.blueprint.seats), training.league.trained_seats
        for seat in seats:
            own_deadline = time.time() + (deadline - time.time()) / (len(seats) - seat)
            of_seat = self._test_seat(seat, champions[training.blueprint.side_of_seat[seat]], own_deadline)
            returns[names[seat]] = [result.return_of(training.league.seats[seat]) for _, result in of_seat]
            games += of_seat
        for fault in [result.fault for _, result in games if result.fault][:1]:
            log.warning("In a test, %s. Such an episode counts as the test's worst.", fault)
        repertoire, metrics = play_elites(training, self._player(deadline)) if self.is_last else (None, {})
        baseline = baseline_returns(training, self.rollouts, len(games), deadline) if self.is_last else []
        successes = success_rate(result for _, result in games)
        return Test(returns, successes, repertoire, metrics, self._outcomes(games), baseline)

    def _test_seat(self, seat: int, champion: Contender, deadline: float) -> list[tuple[Job, Result]]:
        config, league, side = self.training.config, self.training.league, self.training.blueprint.side_of_seat[seat]

        def play(numbers: range, **bounds: Any) -> list[tuple[Job, Result]]:
            test_seeds = (seeds.episode_seed(config.seed, "test", k) for k in numbers)
            jobs = [league.trial(side, champion.player, seed, seat, sampling=champion.sampling) for seed in test_seeds]
            return [
                (job, each.results[0]) for job, each in zip(jobs, self._play(jobs, deadline, **bounds), strict=False)
            ]

        games = play(range(config.test_episodes), at_least=1)
        if config.test.episodes == "auto" and len(games) == config.test_episodes:
            wanted = config.evaluation.steps * len(games) // sum(result.steps for _, result in games)
            games += play(range(len(games), wanted), enough=config.evaluation.steps)
        return games

    def _player(self, deadline: float) -> Callable[[list[Job]], list[Played]]:
        return lambda jobs: self._play(jobs, deadline)

    def _play(self, jobs: list[Job], deadline: float, at_least: int = 0, enough: float = math.inf) -> list[Played]:
        """The episodes of as many of the first jobs as there is time for, but `at_least` so many."""
        values = self.training.curriculum.last_values if self.is_last else None
        if deadline == math.inf or (at_least and self.training.facts.takes_turns):
            at_least = len(jobs)
        first, rest = jobs[:at_least], jobs[at_least:]
        played = self.rollouts.play(Batch(first, env_values=values, enough=enough)) if first else []
        if rest and time.time() < deadline:
            more = self.rollouts.play(Batch(rest, env_values=values, enough=enough, deadline=deadline))
            ended = [each.job == k and all(own.is_over for own in each.results) for k, each in enumerate(more)]
            played += more[: [*ended, False].index(False)]
        return played

    def _outcomes(self, played: Sequence[tuple[Job, Result]]) -> dict[str, dict[str, int]]:
        league, games = self.training.league, dict[str, dict[str, int]]()
        for job, result in played:
            if job.match is not None and result.complete:
                kind = {RANDOM: "random", FIXED: "opponents"}.get(job.match.opponent, "pool")
                outcome = {1.0: "wins", 0.5: "draws", 0.0: "losses"}[min(league.scores(job.match, result))]
                games.setdefault(kind, {"wins": 0, "draws": 0, "losses": 0})[outcome] += 1
        return dict(sorted(games.items(), reverse=True))
