"""Episodes outside a run's budget: the last evaluation, which chooses the policy, and tests, which choose nothing."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from erl import seeds
from erl.collect.rollouts import Rollouts
from erl.play import FIXED, RANDOM, Batch, Episode, Job, success_rate
from erl.policy.repertoire import Repertoire
from erl.runs.elites import play_elites
from erl.training.champion import Contender
from erl.training.loop import Loop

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


UNTESTED = Test({}, None)


def final_choice(loop: Loop, rollouts: Rollouts) -> Choice:
    """As a run ends, the learner's last weights meet the finalists once more."""
    if loop.evaluations[0].reached:
        return Choice(loop.best())
    played: list[int] = []

    def play(jobs: list[Job]) -> list[Episode]:
        episodes = rollouts.submit(Batch(jobs))()
        played.extend(episode.steps for episode in episodes)
        return episodes

    chosen = [own.final(_learners(loop, side), play, loop.steps) for side, own in enumerate(loop.evaluations)]
    return Choice(chosen, sum(played))


def _learners(loop: Loop, side: int) -> list[Contender]:
    """Its averaged actor, its last weights, and those as they draw their actions."""
    averaged = loop.sides[side].champion.latest()
    if averaged is None or loop.learning is None:
        return []
    learner = loop.learning.learner
    last = replace(averaged, player=learner.network.player(side))
    sampling = learner.learned_sampling()
    may_sample = sampling is not None and not loop.league.is_game and loop.learning.updates > 0
    return [averaged, last, *[replace(last, sampling=sampling)] * may_sample]


def due_tests(loop: Loop, rollouts: Rollouts, latest: int, steps: int) -> Iterator[int]:
    """The multiples of `test.every` that a round passes on its way to `steps`, and that are far enough apart."""
    every = loop.config.test.every
    if not every or not loop.config.test.episodes:
        return
    spacing = 0 if rollouts.tests_aside else loop.schedule.test_spacing
    for due in range(max(latest + every, -(-loop.steps // every) * every), steps, every):
        if due - latest >= spacing:
            yield (latest := due)


def play_test(loop: Loop, rollouts: Rollouts, champions: Sequence[Contender], is_last: bool = False) -> Test:
    """Each trained seat is tested on its own, against the opponents that an evaluation meets."""
    names, played, returns = list(loop.blueprint.seats), list[tuple[Job, Episode]](), {}
    for seat in loop.league.trained_seats:
        own = _play_seat(loop, rollouts, seat, champions[loop.blueprint.side_of_seat[seat]])
        returns[names[seat]] = [episode.return_of(loop.league.seats[seat]) for _, episode in own]
        played += own
    for fault in [episode.fault for _, episode in played if episode.fault][:1]:
        log.warning("In a test, %s. Such an episode counts as the test's worst.", fault)
    repertoire, metrics = play_elites(loop, rollouts) if is_last else (None, {})
    return Test(returns, success_rate(episode for _, episode in played), repertoire, metrics, _games(loop, played))


def _play_seat(loop: Loop, rollouts: Rollouts, seat: int, champion: Contender) -> list[tuple[Job, Episode]]:
    config, side = loop.config, loop.blueprint.side_of_seat[seat]

    def play(numbers: range) -> list[tuple[Job, Episode]]:
        test_seeds = (seeds.episode_seed(config.seed, "test", k) for k in numbers)
        jobs = [loop.league.trial(side, champion.player, seed, seat, sampling=champion.sampling) for seed in test_seeds]
        return list(zip(jobs, rollouts.submit(Batch(jobs))(), strict=False)) if jobs else []

    played = play(range(config.test_episodes))
    if config.test.episodes == "auto":
        steps = sum(episode.steps for _, episode in played)
        played += play(range(len(played), config.evaluation.steps * len(played) // max(1, steps)))
    return played


def _games(loop: Loop, played: Sequence[tuple[Job, Episode]]) -> dict[str, dict[str, int]]:
    games: dict[str, dict[str, int]] = {}
    for job, episode in played:
        if job.match is not None and episode.complete:
            kind = {RANDOM: "random", FIXED: "opponents"}.get(job.match.opponent, "pool")
            outcome = {1.0: "wins", 0.5: "draws", 0.0: "losses"}[loop.league.score(job.match, episode)]
            games.setdefault(kind, {"wins": 0, "draws": 0, "losses": 0})[outcome] += 1
    return dict(sorted(games.items(), reverse=True))
