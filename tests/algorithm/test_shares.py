"""The shares that scripted learning curves earn. A generation of the island costs 10,000 steps."""

import numpy as np
import pytest

from erl.algorithm.progress import Progress


def island_part(island, learner, unit=1.0, offset=0.0, steps=600_000):
    """`island` and `learner` give a return from their own steps so far."""
    progress, spent, champion = Progress(), 0.0, -np.inf
    for now in range(1000, steps, 1000):
        spent += 1000 * progress.shares(champion, now)["island"]
        if spent >= 10_000 * (progress.generation + 1):
            progress.island_scored(offset + unit * island(spent), offset)
        progress.learner_scored(offset + unit * 0.85 * learner(now - spent), now)
        returns = {"island": island(spent) if progress.generation else 0, "learner": learner(now - spent)}
        champion = offset + unit * max(returns.values())
        progress.champion_scored(champion, max(returns, key=returns.get), now)
    return spent / steps


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-3, 0), (50, -1e5)])
def test_steps_go_to_whichever_is_paying_in_any_units(unit, offset):
    def climbing(steps):
        return steps**0.5

    assert island_part(lambda steps: 100, climbing, unit, offset) < 0.15
    assert island_part(climbing, lambda steps: 50, unit, offset) > 0.5


def test_an_island_that_starts_behind_gets_tries_and_takes_over():
    assert island_part(lambda steps: 20 + steps / 1000, lambda steps: 60) > 0.4


def test_tries_that_lead_nowhere_grow_rare():
    assert 0.02 < island_part(lambda steps: 10, lambda steps: 60, steps=3_000_000) < 0.13
