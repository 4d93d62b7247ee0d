"""The numbers in an env's info, which become columns of metrics.csv."""

import sys
import weakref

import gymnasium
import numpy as np
import pytest
import torch

from tests.support import table, toy, train
from tests.toys.playing import random_play
from tests.toys.simple import Match


class Telling(Match):
    """Gives its step, from 1 to 10, in several forms."""

    def __init__(self):
        super().__init__()
        self.terms = {}

    def step(self, action):
        *outcome, _ = super().step(action)
        self.terms["reused"] = float(self.t)
        info = {"terms": self.terms, "array": np.array(float(self.t)), "tensor": torch.tensor(float(self.t))}
        return *outcome, info | {"huge": sys.float_info.max, "beyond floats": 10**400}


@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_number_has_its_mean_in_whatever_form_it_comes(num_envs):
    row = table(train(Telling, num_envs=num_envs, steps=400, set={"exploration.warmup_steps": 400}).path)[0]
    for name in "terms/reused", "array", "tensor":
        assert float(row[f"env/{name}"]) == pytest.approx(5.5)
    assert float(row["env/huge"]) == pytest.approx(sys.float_info.max)


def test_an_array_in_info_is_not_kept():
    frames = []

    class Filming(gymnasium.Wrapper):
        def step(self, action):
            assert sum(frame() is not None for frame in frames) <= 2
            frames.append(weakref.ref(frame := np.ones((4, 4))))
            return *self.env.step(action)[:4], {"frame": frame, "number": 1}

    assert len(random_play(Filming(Match(50)))[0]) == 50


def test_the_numbers_in_info_become_columns_under_their_own_names():
    train(toy("games.Levels"), steps=400, out="run")
    numbers = {name: float(cell) for name, cell in table("run")[0].items() if name.startswith("env/")}
    assert numbers == {"env/level": 0, "env/t": 3, 'env/=odd,"name': 1, "env/parts/half": 0.5}


def test_there_are_at_most_64_such_columns():
    metrics = train(toy("games.Chatty"), steps=400).metrics
    assert [name for name in metrics if name.startswith("env/")] == [f"env/number {k}" for k in range(64)]
