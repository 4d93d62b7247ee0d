"""A test: the champions on fresh episodes, which are never stored, counted or used to choose anything."""

import logging
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from erl import seeds
from erl.algorithm.loop import Loop
from erl.episode import Job, success_rate
from erl.export.repertoire import Repertoire
from erl.rollout.batch import Batch
from erl.rollout.rollouts import Rollouts
from erl.runs.elites import play_elites

log = logging.getLogger(__name__)


class Test(NamedTuple):
    returns: dict[str, list[float]]
    """By side."""
    success_rate: float | None
    repertoire: Repertoire | None = None
    repertoire_figures: Mapping[str, float] = MappingProxyType({})
    """Its coverage and QD score. Only a run's last test has these two."""


UNTESTED = Test({}, None)


def due_tests(loop: Loop, rollouts: Rollouts, latest: int, steps: int) -> Iterator[int]:
    """The multiples of `test.every` that a round passes on its way to `steps`, and that are far enough apart."""
    every = loop.config.test.every
    if not every or not loop.config.test.episodes:
        return
    spacing = 0 if rollouts.tests_aside else loop.schedule.test_spacing
    for due in range(max(latest + every, -(-loop.steps // every) * every), steps, every):
        if due - latest >= spacing:
            yield (latest := due)


def play_test(loop: Loop, rollouts: Rollouts, is_last: bool = False) -> Test:
    config = loop.config
    players = tuple(best.player for best in loop.best())
    jobs = [Job(players, seeds.episode_seed(config.seed, "test", k)) for k in range(config.test.episodes)]
    episodes = rollouts.submit(Batch(jobs))() if jobs else []
    for fault in [episode.fault for episode in episodes if episode.fault][:1]:
        log.warning("In a test, %s. Such episodes are left out of the test return.", fault)
    returns = {side.name: [episode.return_of(side.agents) for episode in episodes] for side in loop.sides}
    repertoire, figures = play_elites(loop, rollouts) if is_last else (None, {})
    return Test(returns, success_rate(episodes), repertoire, figures)
