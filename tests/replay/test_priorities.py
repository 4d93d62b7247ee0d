import math

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from erl.kernels import sampling
from erl.replay import Priorities, Replay, ReplayConfig
from tests.support import blueprint_of, random_episode


class Compiled(Priorities):
    """The kernels, behind the reference's interface."""

    def draw(self, uniform, beta):
        batch = sampling.new_batch(1, 1, 1, np.ones(len(uniform), int))
        sampling.draw_by_priority(self.tree.numpy(), uniform.numpy().copy(), beta, batch.rows, batch.weight)
        return torch.from_numpy(batch.rows), torch.from_numpy(batch.weight)

    def update(self, rows, errors, alpha, epsilon):
        sampling.reprioritise(self.tree.numpy(), self.peak.numpy(), rows.numpy().copy(), errors.numpy(), alpha, epsilon)


@pytest.fixture(params=[Priorities, Compiled])
def tree(request):
    torch.manual_seed(0)
    return request.param


@pytest.mark.parametrize("size", [2, 37, 64])
def test_frequencies_and_weights_follow_the_priorities(tree, size):
    priorities, errors = tree(size), torch.rand(size) * 5
    priorities.update(torch.arange(size), errors, 0.6, 0.01)
    expected = (errors.double() + 0.01) ** 0.6
    expected /= expected.sum()
    rows = torch.cat([priorities.draw(torch.rand(32, dtype=torch.float64), 0.4)[0] for _ in range(1000)])
    assert chisquare(rows.bincount(minlength=size), expected * len(rows)).pvalue > 0.01
    rows, weights = priorities.draw(torch.rand(32, dtype=torch.float64), 0.4)
    textbook = (size * expected[rows]) ** -0.4
    torch.testing.assert_close(weights, (textbook / textbook.max()).float())


def test_the_total_equals_the_leaves_sum_after_a_million_updates(tree):
    priorities = tree(1000)
    for _ in range(1000):
        priorities.update(torch.randint(1000, (1000,)), 10 ** (12 * torch.rand(1000) - 6), 1.0, 1e-9)
    priorities.update(torch.arange(1000), torch.full((1000,), 1e-6), 1.0, 1e-9)
    assert priorities.tree[1].item() == pytest.approx(math.fsum(priorities.leaves.tolist()), rel=1e-14, abs=0)


def test_a_repeated_row_and_a_nan_error_leave_a_sound_tree(tree):
    priorities = tree(5)
    priorities.update(torch.tensor([0, 0, 3, 4]), torch.tensor([4.0, 2.0, math.nan, math.inf]), 1.0, 0.0)
    assert priorities.leaves[:5].tolist() == [4, 0, 0, 1, 1] and priorities.tree[1] == 6 and priorities.peak == 4


def test_an_empty_slot_is_never_drawn_even_at_the_edges(tree):
    priorities = tree(100)
    priorities.write(3, torch.tensor([0.1, 0, 0.7, 0.3]))
    for edge in 0.0, 1 - 2**-53:
        assert set(priorities.draw(torch.full((64,), edge, dtype=torch.float64), 1.0)[0].tolist()) == {3, 5, 6}


def test_new_steps_get_the_peak_and_an_episodes_last_row_gets_nothing():
    spec, rng = blueprint_of().spec, np.random.default_rng(0)
    replay = Replay(spec, ReplayConfig(capacity=7, prioritized=True))
    replay.add([random_episode(spec, 4, rng)], [True])
    replay.priorities.update(torch.tensor([1, 2]), torch.tensor([9.0, 0.5]), 1.0, 0.0)
    replay.add([random_episode(spec, 2, rng)], [True])
    assert replay.priorities.leaves.tolist() == [0, 9, 0.5, 1, 0, 9, 9, 0]
