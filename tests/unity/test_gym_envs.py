import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO

from erl.envs import UnityEnv
from tests.unity.launcher import build


@pytest.mark.filterwarnings("ignore:.*(Box observation space|render modes)")
def test_gymnasiums_checker_passes():
    with UnityEnv(build("--camera", "png", "--agents", 2)) as env:
        check_env(env)


def test_ppo_learns_on_it():
    with UnityEnv(build("--agents", 1, "--actions", "continuous")) as env:
        model = PPO("MlpPolicy", env, n_steps=256, gamma=0.1, learning_rate=3e-3, seed=0, device="cpu").learn(3000)
        (observation, _), rewards = env.reset(), []
        for _ in range(100):
            observation, reward, terminated, truncated, _ = env.step(model.predict(observation, deterministic=True)[0])
            observation, rewards = env.reset()[0] if terminated or truncated else observation, [*rewards, reward]
    assert np.mean(rewards) > 0.85  # doing nothing gets 0.67


def test_branches_flatten_and_images_may_be_bytes():
    with UnityEnv(build("--actions", "discrete", "--camera", "png"), flatten_branched=True, uint8_visual=True) as env:
        assert env.action_space == spaces.Discrete(6) and env.observation_space["obs_0"] == spaces.Box(
            0, 255, (3, 6, 8), np.uint8
        )
        assert env.reset()[1]["action_mask"].tolist() == [0, 0, 1, 1, 1, 1]
        observation = env.step(5)[0]
    assert observation["obs_1"][2:4].tolist() == [2, 1] and observation["obs_0"][2, 1, 3] == 172


@pytest.mark.parametrize("awkward", [False, True])
def test_the_vector_env_keeps_each_agent_in_its_own_place(awkward):
    env = UnityEnv.vector(build(*["--awkward"] * awkward))
    (before, _), ends = env.reset(), 0
    for _ in range(150):
        after, rewards, terminated, truncated, infos = env.step(actions := before[:, :2])
        done = terminated | truncated
        last = np.array([infos["final_obs"][i] if done[i] else after[i] for i in range(env.num_envs)])
        assert (last[:, 4] == before[:, 4]).all() and (after[done, 4] != before[done, 4]).all()
        if not awkward:
            np.testing.assert_array_equal(last[:, 2:4], actions)
            assert (rewards == 1).all()
        before, ends = after, ends + done.sum()
    env.close()
    assert env.num_envs >= 8 and ends > 100


def test_an_env_left_open_does_not_keep_python_alive():
    subprocess.run(
        [sys.executable, "-c", f"import erl.envs; env = erl.envs.UnityEnv({build()!r})"], check=True, timeout=60
    )
