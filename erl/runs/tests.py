"""Episodes outside a run's budget: the last evaluation, which chooses the policy, and tests, which choose nothing."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from erl import seeds
from erl.algorithm.champion import Contender
from erl.algorithm.loop import Loop
from erl.episode import Episode, Job, success_rate
from erl.export.repertoire import Repertoire
from erl.rollout.batch import Batch
from erl.rollout.rollouts import Rollouts
from erl.runs.elites import play_elites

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
    repertoire_figures: Mapping[str, float] = MappingProxyType({})
    """Its coverage and QD score. Only a run's last test has these two."""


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
    may_sample = sampling is not None and len(loop.sides) == 1 and loop.learning.updates > 0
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
    config, players = loop.config, tuple(champion.player for champion in champions)

    def play(numbers: range) -> list[Episode]:
        test_seeds = (seeds.episode_seed(config.seed, "test", k) for k in numbers)
        jobs = [Job(players, seed, sampling=champions[0].sampling) for seed in test_seeds]
        return rollouts.submit(Batch(jobs))() if jobs else []

    episodes = play(range(config.test_episodes))
    if config.test.episodes == "auto":
        steps = sum(episode.steps for episode in episodes)
        episodes += play(range(len(episodes), config.evaluation.steps * len(episodes) // max(1, steps)))
    for fault in [episode.fault for episode in episodes if episode.fault][:1]:
        log.warning("In a test, %s. Such an episode counts as the test's worst.", fault)
    returns = {side.name: [episode.return_of(side.agents) for episode in episodes] for side in loop.sides}
    repertoire, figures = play_elites(loop, rollouts, players) if is_last else (None, {})
    return Test(returns, success_rate(episodes), repertoire, figures)
