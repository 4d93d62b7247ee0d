"""A run's `archive.png`."""

import io
from pathlib import Path

import numpy as np
from scipy.stats import binned_statistic_2d

from erl.export.repertoire import Repertoire
from erl.storage import write_atomically

NAME = "archive.png"
_BINS = 32  # along each axis, where the cells are not a grid


def write_heat_map(repertoire: Repertoire, per_axis: int, folder: Path) -> None:
    """The best return at each place of a behaviour's first two numbers; from the test, if there was one."""
    from matplotlib.figure import Figure  # here: it is slow to load, and not needed to start a run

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
    write_atomically(folder / NAME, image.getvalue())
