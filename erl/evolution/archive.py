"""The fittest genome of each cell. No operation but `rebin` and saving takes longer as it fills."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from erl.evolution.cells import Cells


@dataclass
class Elite:
    genome: np.ndarray  # [D]
    fitness: float
    behavior: np.ndarray  # [n]
    evaluations: int = 1
    """How many the fitness and the behaviour are means of."""

    def averaged_with(self, fitness: float, behavior: np.ndarray) -> "Elite":
        part = 1 / (self.evaluations + 1)
        fitness = self.fitness + part * (fitness - self.fitness)
        return Elite(self.genome, fitness, self.behavior + part * (behavior - self.behavior), self.evaluations + 1)


def archive_figures(cells: Cells, fitness: np.ndarray, behaviors: np.ndarray, floor: float) -> dict[str, float]:
    """Coverage, and the QD score: the sum over cells of the best fitness [K] there, less `floor`, or 0 if lower."""
    best = np.full(cells.count, -np.inf)
    np.maximum.at(best, cells.index(behaviors), fitness)
    return {"coverage": float(np.isfinite(best).mean()), "qd_score": float((best - floor).clip(min=0).sum())}


class Archive:
    def __init__(self, cells: Cells, floor: float) -> None:
        self.cells = cells
        self.floor = floor
        self.elites: list[Elite] = []
        """In no order."""
        self.qd_score = 0.0
        self._cell_at: list[int] = []
        self._place_of: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.elites)

    def would_take(self, elite: Elite) -> bool:
        place = self._place_of.get(self._cell_of(elite))
        return place is None or elite.fitness > self.elites[place].fitness

    def add(self, elite: Elite) -> bool:
        """It takes its cell if that is empty, or if it is fitter than the one there."""
        if not self.would_take(elite):
            return False
        cell = self._cell_of(elite)
        if cell in self._place_of:
            self.remove(self._place_of[cell])
        self._place_of[cell] = len(self.elites)
        self._cell_at.append(cell)
        self.elites.append(elite)
        self.qd_score += max(0.0, elite.fitness - self.floor)
        return True

    def remove(self, place: int) -> Elite:
        """The last elite moves into its place."""
        elite, cell = self.elites[place], self._cell_at[place]
        self.elites[place], self._cell_at[place] = self.elites[-1], self._cell_at[-1]
        self._place_of[self._cell_at[place]] = place
        del self.elites[-1], self._cell_at[-1], self._place_of[cell]
        self.qd_score -= max(0.0, elite.fitness - self.floor)
        return elite

    def rebin(self, bounds: np.ndarray) -> None:
        """Stretch the cells over new bounds. Of elites that then share a cell, the fittest stays."""
        self.cells.bounds = bounds
        elites, self.elites, self._cell_at, self._place_of, self.qd_score = self.elites, [], [], {}, 0.0
        for elite in elites:
            self.add(elite)

    def _cell_of(self, elite: Elite) -> int:
        return int(self.cells.index(elite.behavior[None])[0])

    def state_dict(self) -> dict[str, Any]:
        totals = {"bounds": self.cells.bounds, "floor": self.floor, "qd_score": self.qd_score}
        return totals | {"cells": np.array(self._cell_at, np.int64), "elites": to_columns(self.elites)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.qd_score = state["qd_score"]
        self.elites = from_columns(state["elites"])
        self._cell_at = state["cells"].tolist()
        self._place_of = {cell: place for place, cell in enumerate(self._cell_at)}


def to_columns(elites: list[Elite]) -> dict[str, np.ndarray]:
    names = "genome", "fitness", "behavior", "evaluations"
    return {name: np.array([getattr(elite, name) for elite in elites]) for name in names}


def from_columns(columns: dict[str, np.ndarray]) -> list[Elite]:
    rows = zip(columns["genome"], columns["fitness"], columns["behavior"], columns["evaluations"], strict=True)
    return [Elite(genome.copy(), float(fitness), behavior, int(count)) for genome, fitness, behavior, count in rows]
