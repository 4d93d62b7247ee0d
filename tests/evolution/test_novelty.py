import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.stats import rankdata

from erl.evolution import NoveltyArchive
from erl.evolution.novelty import NoveltyMix, ranks


def test_novelty_equals_a_kd_trees_on_the_latest_standardised_behaviours():
    points = np.random.default_rng(0).normal(size=(130, 3)) * [1, 1000, 0.001]
    archive = NoveltyArchive(capacity=50, neighbours=10)
    archive.add(points[:120])
    known = points[70:] / points[70:].std(axis=0)
    assert len(archive) == 50
    np.testing.assert_allclose(
        archive.novelty(points[120:]), KDTree(known).query(known[-10:], 11)[0][:, 1:].mean(axis=1)
    )


def test_constant_lone_and_broken_behaviours_are_harmless():
    archive = NoveltyArchive()
    assert archive.novelty([[1.0, 2.0]]).tolist() == [0]
    np.testing.assert_allclose(archive.novelty([[5, 0], [5, 1], [np.nan, 0]]), [2, 2, np.nan])
    archive.add([[np.inf, 0], [1, 1]])
    assert len(archive) == 1


def test_ranks_share_ties_as_scipys_do():
    values = np.array([3, 1, 3, -5, 3, 1.0])
    np.testing.assert_array_equal(ranks(values), rankdata(values) - 1)


def test_rewards_weight_falls_while_returns_stall_and_rises_with_a_record():
    mix, behaviors, weights = NoveltyMix(NoveltyArchive(), patience=2, step=0.1), np.eye(2), []
    for best in 1, 1, 1, 0, 1, 2:
        mix.scores(np.array([best, 0.0]), behaviors)
        weights.append(mix.reward_weight)
    assert weights == pytest.approx([1, 1, 0.9, 0.9, 0.8, 0.9])


def test_novelty_decides_at_once_between_equal_returns_and_only_between_those():
    behaviors = np.array([[0.0], [1], [10], [3], [-100]])

    def order(fitness):
        mix = NoveltyMix(NoveltyArchive(neighbours=1), patience=2, step=0.1)
        return np.argsort(-mix.scores(np.array(fitness, float), behaviors), kind="stable").tolist()

    assert order([0, 0, 0, 0, 0])[:3] == [4, 2, 3]
    assert order([4, 3, 2, 1, 0]) == [0, 1, 2, 3, 4]
