from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box

from erl.training.statistics import Statistics
from tests.support import blueprint_of, random_episode


@pytest.mark.parametrize("sparse", [0, 1, 40])
def test_each_dense_feature_has_unit_variance_and_the_sparse_ones_share_one(sparse):
    blueprint, rng = blueprint_of((Box(-9, 9, (3 + sparse,)), Box(-1, 1, (1,)))), np.random.default_rng(0)
    statistics, seen = Statistics(blueprint), []
    for steps in 50, 700, 300:
        vector = np.hstack(
            [rng.normal([0, 5, -80], [1, 0.1, 30], (steps + 1, 3)), rng.random((steps + 1, sparse)) < 0.2]
        )
        episode = replace(random_episode(blueprint.spec, steps, rng), vector=vector, acting=np.ones((steps, 1), bool))
        statistics.add(episode)
        seen.append(vector[:-1])
    shift, scale = statistics.normaliser()
    features = (np.concatenate(seen) - shift) * scale
    np.testing.assert_allclose(features[:, 1:3].mean(axis=0), 0, atol=1e-4)
    assert shift[0] == 0 and not shift[3:].any()
    np.testing.assert_allclose(
        [*features[:, :3].var(axis=0), features[:, 3:].var(axis=0).sum()], [1, 1, 1, sparse > 0], 1e-4
    )
