"""Robust aggregates over a few seeds (Agarwal et al., 2021). Scores come as one array of seeds for each task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

Tasks = Sequence[np.ndarray]
_RESAMPLES = 10_000
_PERMUTATIONS = 200_000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def iqm(tasks: Tasks) -> np.ndarray:
    """The mean of the middle half of all scores. Any leading axes are kept."""
    scores = np.sort(np.concatenate(tasks, axis=-1), axis=-1)
    count = scores.shape[-1]
    return np.asarray(scores[..., count // 4 : count - count // 4].mean(axis=-1))


def probability_of_improvement(first: Tasks, second: Tasks) -> np.ndarray:
    """That a run of the first beats a run of the second on a task drawn at random. A tie counts half."""
    pairs = zip(first, second, strict=True)
    return np.mean([(1 + np.sign(x[..., :, None] - y[..., None, :])).mean(axis=(-2, -1)) / 2 for x, y in pairs], axis=0)


def bootstrap(statistic: Callable[..., np.ndarray], *arms: Tasks) -> Estimate:
    """With a 95% percentile interval, from resampling the seeds of each task and arm on their own."""
    rng = np.random.default_rng(0)
    draws = [
        statistic(*([rng.choice(task, (500, len(task))) for task in arm] for arm in arms))
        for _ in range(_RESAMPLES // 500)
    ]
    low, high = np.percentile(draws, [2.5, 97.5])
    return Estimate(float(statistic(*arms)), float(low), float(high))


def p_value(first: Tasks, second: Tasks) -> float:
    """How often arms that are alike would differ this much in their ranks, by shuffling the runs of each task."""
    rng = np.random.default_rng(0)
    observed, shuffled = 0.0, np.zeros(_PERMUTATIONS)
    for x, y in zip(first, second, strict=True):
        ranks = rankdata(np.concatenate([x, y]))
        ranks = (ranks - ranks.mean()) / (len(x) * len(y))
        observed += ranks[: len(x)].sum()
        for part in np.split(shuffled, _PERMUTATIONS // _RESAMPLES):
            part += rng.permuted(np.tile(ranks, (len(part), 1)), axis=1)[:, : len(x)].sum(axis=1)
    return float((np.abs(shuffled) >= abs(observed) - 1e-9).mean())
