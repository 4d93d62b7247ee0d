import gymnasium
import numpy as np
import pytest

import erl.envs  # noqa: F401


def played(name, start=0.0):
    """The actions, rewards and positions of one random episode, from so many metres along."""
    env, rng = gymnasium.make(name), np.random.default_rng(0)
    env.reset(seed=0)
    env.unwrapped.data.qpos[0] = start
    steps, is_over = [], False
    while not is_over:
        action = rng.uniform(-1, 1, env.action_space.shape)
        _, reward, _, is_over, _ = env.step(action)
        steps.append((action, reward, env.unwrapped.data.qpos.copy()))
    return map(np.array, zip(*steps, strict=True))


@pytest.mark.parametrize(
    ("name", "metres", "lure"), [("SparseHalfCheetah", 15, 0), ("SparseSwimmer", 3, 0), ("LuredHalfCheetah", 15, 0.2)]
)
def test_a_step_past_the_line_pays_one_beside_any_lure(name, metres, lure):
    actions, rewards, positions = played(f"erl/{name}-v0", start=metres)
    is_past = positions[:, 0] > metres
    assert len(rewards) == 1000 and 0 < is_past.mean() < 1
    np.testing.assert_allclose(rewards, is_past + lure * (1 - (actions**2).mean(axis=1)))


def test_a_leap_is_paid_its_greatest_height_at_the_end():
    _, rewards, positions = played("erl/LeapingHalfCheetah-v0")
    assert rewards.tolist() == [0] * 59 + [pytest.approx(100 * max(0, positions[:, 1].max()))]
