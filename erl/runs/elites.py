"""What a run does with an evolver's archive as it ends: test every elite, store them, and draw them."""

import io
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from erl import seeds
from erl.evolution.archive import Archive, archive_metrics, to_columns
from erl.play import Job, Played
from erl.policy.repertoire import Repertoire
from erl.storage import write_atomically
from erl.training.training import Training

log = logging.getLogger(__name__)
_AT_ONCE = 128  # elites

_BINS = 32  # along each axis, where the cells are not a grid


def _archive(training: Training) -> Archive | None:
    return training.populations[0].evolver.archive if training.populations else None


def _untested(training: Training, archive: Archive) -> Repertoire:
    columns, host = to_columns(archive.elites), training.populations[0].coupling.host()
    return Repertoire(
        genomes=columns["genome"],
        fitness=columns["fitness"],
        behaviors=columns["behavior"],
        test_fitness=np.full_like(columns["fitness"], np.nan),
        test_behaviors=np.full_like(columns["behavior"], np.nan),
        bounds=archive.cells.bounds,
        encoder=host.encoder,
        scales=np.array(host.normaliser)[:, : training.blueprint.spec.critic_columns.start],
    )


def play_elites(
    training: Training, play: Callable[[list[Job]], list[Played]]
) -> tuple[Repertoire | None, dict[str, float]]:
    """Each elite plays one fresh episode, which alone decides its cell and its part of the coverage and QD score."""
    if not (archive := _archive(training)) or not training.config.test.episodes:
        return None, {}
    log.info("Testing %s elites.", f"{len(archive):,}")
    population, repertoire = training.populations[0], _untested(training, archive)
    assert population.behaviors is not None
    fitness, behaviors = repertoire.test_fitness.copy(), repertoire.test_behaviors.copy()
    for first in range(0, len(archive), _AT_ONCE):
        rows = range(len(archive))[first : first + _AT_ONCE]
        players = [population.coupling.host().with_weights(repertoire.genomes[row]) for row in rows]
        starts = [seeds.episode_seed(training.config.seed, "elite test", row) for row in rows]
        jobs = [training.league.trial(0, player, seed) for player, seed in zip(players, starts, strict=True)]
        episodes = play(jobs)
        population.behaviors.inspect(episodes)
        for row, job, episode in zip(rows, jobs, episodes, strict=False):
            fitness[row] = episode.results[0].return_of(job.counted(population.side.agents))
            # A descriptor that needs no episode is the same as in training.
            behaviors[row] = next(iter(population.behaviors.describe(episode)), repertoire.behaviors[row])
    sound = np.isfinite(fitness)
    metrics = archive_metrics(archive.cells, fitness[sound], behaviors[sound], archive.floor)
    return replace(repertoire, test_fitness=fitness, test_behaviors=behaviors), metrics


def write_elites(training: Training, tested: Repertoire | None, folder: Path) -> None:
    if archive := _archive(training):
        repertoire = tested or _untested(training, archive)
        repertoire.save(folder)
        write_heat_map(repertoire, archive.cells.per_axis, folder)


def write_heat_map(repertoire: Repertoire, per_axis: int, folder: Path) -> None:
    """The best return at each place of a behaviour's first two numbers; from the test, if there was one."""
    from matplotlib.figure import Figure  # here: these are slow to load, and not needed to start a run
    from scipy.stats import binned_statistic_2d

    tested = np.isfinite(repertoire.test_fitness)
    fitness, behaviors, label = repertoire.fitness, repertoire.behaviors, "return in training"
    if tested.any():
        fitness, behaviors = repertoire.test_fitness[tested], repertoire.test_behaviors[tested]
        label = "return in a fresh episode"
    ranges, bins = repertoire.bounds.T[:2].tolist(), [per_axis or _BINS] * 2
    places = behaviors.clip(*repertoire.bounds).T[:2].tolist()
    figure, image = Figure(figsize=(5.5, 4.5), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    axes.set(xlabel="behavior[0]", ylabel="behavior[1]")
    if len(places) == 1:
        places, ranges, bins = [*places, [0.5] * len(fitness)], [*ranges, [0, 1]], [bins[0], 1]
        axes.set(ylabel="", yticks=[])
    best, across, up, _ = binned_statistic_2d(places[0], places[1], fitness, "max", bins, ranges)
    figure.colorbar(axes.pcolormesh(across, up, best.T), label=label)
    figure.savefig(image, format="png", dpi=120)
    write_atomically(folder / "archive.png", image.getvalue())
