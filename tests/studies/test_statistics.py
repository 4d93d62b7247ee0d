import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rliable import library, metrics

from erl.reports.statistics import bootstrap, iqm, probability_of_improvement


def scores(runs, tasks, seed):
    return np.random.default_rng(seed).normal(np.arange(tasks), 1, (runs, tasks)).round(1)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 4))
def test_point_estimates_equal_rliables(runs, other_runs, tasks):
    x, y = scores(runs, tasks, 0), scores(other_runs, tasks, 1)
    assert iqm(list(x.T)) == pytest.approx(metrics.aggregate_iqm(x))
    assert probability_of_improvement(list(x.T), list(y.T)) == pytest.approx(metrics.probability_of_improvement(x, y))


def test_intervals_agree_with_rliables():
    x, y = scores(8, 3, 0) + 0.3, scores(6, 3, 1)
    np.random.seed(0)  # noqa: NPY002  (which is what rliable draws from)
    for ours, data, statistic, reps in [
        (bootstrap(iqm, list(x.T)), x, metrics.aggregate_iqm, 4000),
        (bootstrap(probability_of_improvement, list(x.T), list(y.T)), (x, y), metrics.probability_of_improvement, 1000),
    ]:
        _, theirs = library.get_interval_estimates({"a": data}, lambda *s, f=statistic: np.array([f(*s)]), reps=reps)
        np.testing.assert_allclose(ours[1:], theirs["a"].ravel(), atol=0.06 * (ours.high - ours.low))
