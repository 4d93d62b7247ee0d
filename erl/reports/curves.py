"""An arm's tests against steps or time, over its seeds; and how soon a run learned."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from erl.reports.results import StoredRun, grouped
from erl.reports.statistics import iqm
from erl.runs.files.table import series

Line = tuple[np.ndarray, np.ndarray]
_MOST_POINTS, _RESAMPLES = 200, 2000
THRESHOLD_SHARE = 0.8
"""Of the way from an env's lowest test to its best arm's median."""


class Curve(NamedTuple):
    x: np.ndarray
    iqm: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """The 95% interval. NaN for a single seed."""
    seeds: int


def over_seeds(lines: Iterable[Line], have_ended: bool) -> Curve | None:
    """Every point rests on all the lines. If they `have_ended`, each keeps its last value until the longest does."""
    lines = [(x, y) for x, y in lines if len(x)]
    if not lines:
        return None
    start, ends = max(x[0] for x, _ in lines), [x[-1] for x, _ in lines]
    grid = np.unique(np.concatenate([x for x, _ in lines]))
    grid = grid[(grid >= start) & (grid <= (max(ends) if have_ended else min(ends)))]
    grid = np.linspace(grid[0], grid[-1], _MOST_POINTS) if len(grid) > _MOST_POINTS else grid
    values = np.array([np.interp(grid, x, y) for x, y in lines]).T  # [points, seeds]
    draws = np.random.default_rng(0).integers(len(lines), size=(_RESAMPLES, len(lines)))
    bounds = np.array([np.percentile(iqm([row[draws]]), [2.5, 97.5]) for row in values]).reshape(-1, 2).T
    low, high = bounds if len(lines) > 1 else np.full_like(bounds, math.nan)
    return Curve(grid, iqm([values]), low, high, len(lines))


def drawn(runs: Sequence[StoredRun]) -> tuple[list[StoredRun], bool]:
    """An arm's finished runs, or else all that it has; and whether they are finished."""
    finished = [run for run in runs if not math.isnan(run.score)]
    return finished or list(runs), bool(finished)


def of_arm(runs: Sequence[StoredRun], column: str, against: str = "steps") -> Curve | None:
    """A column of the tests against "steps" or "minutes"."""
    runs, have_ended = drawn(runs)
    lines = (series(run.metrics, column) if against == "steps" else _in_minutes(run, column) for run in runs)
    return over_seeds(lines, have_ended)


def _in_minutes(run: StoredRun, column: str) -> Line:
    seconds, values = series(run.metrics, column, "seconds")
    return seconds * run.minutes / (run.latest("seconds") or math.nan), values


def rows(results: list[StoredRun]) -> list[list[Any]]:
    """curves.csv, with its header."""
    table: list[list[Any]] = [["env", "arm", "against", "x", "seeds", "iqm", "low", "high"]]
    for (env, arm), runs in grouped(results, lambda r: (r.env, r.arm)).items():
        for against in "steps", "minutes":
            if (curve := of_arm(runs, "test_return", against)) is not None:
                points = np.column_stack(curve[:4]).tolist()
                table += [[env, arm, against, x, curve.seeds, *values] for x, *values in points]
    return table


def area(run: StoredRun) -> float:
    """Under its tests, over its steps: their mean. A run that reached its target early keeps its last."""
    steps, returns = series(run.metrics, "test_return")
    if not len(steps):
        return math.nan
    return float(np.interp(np.linspace(steps[0], max(steps[-1], run.planned_steps), 1001), steps, returns).mean())


def steps_to(run: StoredRun, threshold: float) -> float:
    """Of its first test that reached the threshold. Infinite if none did."""
    steps, returns = series(run.metrics, "test_return")
    return float(steps[returns >= threshold].min(initial=math.inf))


def threshold(runs: Sequence[StoredRun]) -> float:
    """For one env's finished runs: the return at which it is solved, if any is. Else most of the best arm's gain."""
    solved = [run.summary["reward_threshold"] for run in runs if run.summary.get("reward_threshold") is not None]
    if solved and any(steps_to(run, solved[0]) < math.inf for run in runs):
        return float(solved[0])
    best = max(float(np.median([run.score for run in own])) for own in grouped(runs, lambda r: r.arm).values())
    lowest = min(float(series(run.metrics, "test_return")[1].min(initial=best)) for run in runs)
    return lowest + THRESHOLD_SHARE * (best - lowest)
