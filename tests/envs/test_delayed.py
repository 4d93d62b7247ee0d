import gymnasium
import numpy as np
import pytest

import erl.envs  # noqa: F401


def test_the_delayed_cheetah_pays_the_plain_ones_return_at_its_last_step():
    rewards = []
    for name in "HalfCheetah-v5", "erl/DelayedHalfCheetah-v0":
        env, actions = gymnasium.make(name), np.random.default_rng(0).uniform(-1, 1, (1000, 6))
        for seed in 0, 1:
            env.reset(seed=seed)
            paid = [env.step(action)[1] for action in actions]
        rewards.append(paid)
    assert rewards[1] == [0] * 999 + [pytest.approx(sum(rewards[0]))]
