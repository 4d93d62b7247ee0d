"""What Gymnasium's and Stable-Baselines3's users expect to work."""

import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import erl
from erl.cli.checks.env import check_env
from erl.config.layers import build_config
from erl.envs.source import EnvSource
from erl.system.interrupts import Terminated
from tests.support import ROOT, train
from tests.toys.awkward import Clock, Spaces
from tests.toys.playing import random_play
from tests.toys.simple import Match


def pendulum(**options):
    return gymnasium.make("Pendulum-v1", **options)


LIMITED = {
    "id": "Pendulum-v1",
    "under a wrapper": lambda: wrappers.ClipReward(pendulum(), -1, 1),
    "vector": lambda: gymnasium.make_vec("Pendulum-v1", 2),
    "VecEnv": lambda: DummyVecEnv([pendulum] * 2),
    "team": "pettingzoo:mpe2.simple_spread_v4",
}


@pytest.mark.parametrize("name", LIMITED)
def test_the_setting_raises_a_declared_limit(name, caplog):
    assert len(random_play(LIMITED[name], cap=230)[0]) == 230
    assert not caplog.text


def test_an_env_object_gets_its_limit_back():
    env = wrappers.ClipReward(pendulum(), -1, 1)
    assert len(random_play(env, cap=230)[0]) == 230
    assert len(random_play(env)[0]) == 200


def test_check_reports_the_limit_that_applies(monkeypatch):
    monkeypatch.setattr("erl.cli.checks.env._STEPS", 10)
    settings = {"rollout.max_episode_steps": 400}
    assert dict(check_env(build_config(env="Pendulum-v1", set=settings)).facts)["time limit"] == "400 steps"
    stubborn = check_env(build_config(env=lambda: wrappers.TimeLimit(Spaces(), 5), set=settings))
    assert dict(stubborn.facts)["time limit"] == "5 steps"
    assert "rollout.max_episode_steps is 400, but the env itself ends its episodes at 5" in stubborn.warnings[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make_vec("Pendulum-v1", 2, max_episode_steps=2100),
        lambda: gymnasium.make_vec("CartPole-v1", 2, max_episode_steps=2100),
        lambda: gymnasium.make_vec("Pendulum-v1", 1, "async", max_episode_steps=2100),
        lambda: wrappers.vector.ClipReward(SyncVectorEnv([lambda: pendulum(max_episode_steps=2100)]), -1, 1),
        lambda: VecMonitor(DummyVecEnv([lambda: pendulum(max_episode_steps=2100)])),
    ],
)
def test_a_vector_env_has_the_limit_of_its_copies(make):
    with closing(EnvSource(make).open()) as env:
        assert env.time_limit == 2100


@pytest.mark.parametrize("copies", [1, 3])
def test_a_vec_env_keeps_last_observations_and_tells_truncations(copies):
    episodes = random_play(lambda: VecMonitor(DummyVecEnv([Clock] * copies)), episodes=12)
    for episode in episodes:
        name = episode.vector[0, 1]
        assert episode.vector.tolist() == [[t, name] for t in range(int(4 + name % 5))]
        assert episode.terminated[-1, 0] == (name % 2 == 0)
    assert {episode.terminated[-1, 0] for episode in episodes} == {True, False}


def test_a_vec_env_object_trains_and_evaluates_as_its_env_does():
    def make():
        return wrappers.TransformObservation(Match(), lambda x: {"x": x}, Dict(x=Match.observation_space))

    policy = train(DummyVecEnv([make] * 2), steps=100).policy
    assert erl.evaluate(policy, DummyVecEnv([make]), 1) == pytest.approx(erl.evaluate(policy, make, 1))


class OneDoor(gymnasium.Env):
    """Only the door that it shows may be taken."""

    observation_space = action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door = self.np_random.integers(3)
        return self.door, {}

    def action_masks(self):
        return np.arange(3) == self.door

    def step(self, action):
        assert action == self.door
        self.door = self.np_random.integers(3)
        return self.door, 1.0, self.np_random.random() < 0.3, False, {}


def doors():
    return wrappers.TimeLimit(wrappers.ClipReward(OneDoor(), 0, 1), 5)


@pytest.mark.parametrize(
    "make",
    [doors, lambda: VecMonitor(DummyVecEnv([doors] * 2))]
    + [lambda mode=mode: SyncVectorEnv([doors] * 2, autoreset_mode=mode) for mode in AutoresetMode],
)
def test_an_action_masks_method_is_obeyed(make):
    for episode in random_play(make, episodes=10):
        np.testing.assert_array_equal(episode.action, episode.vector[:-1])


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: wrappers.TimeLimit(wrappers.NormalizeObservation(Match()), 9), "NormalizeObservation"),
        (lambda: wrappers.NormalizeReward(Match()), "NormalizeReward"),
        (lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([Match])), "NormalizeReward"),
        (lambda: SyncVectorEnv([lambda: wrappers.NormalizeObservation(Match())]), "NormalizeObservation"),
        (lambda: VecMonitor(VecNormalize(DummyVecEnv([Match]))), "VecNormalize"),
    ],
)
def test_running_statistics_are_refused_since_the_policy_would_lack_them(make, name):
    with pytest.raises(erl.ErlError, match=f"wrapped in {name},.*erl normalises"):
        train(make)


@pytest.mark.parametrize("shape", [(6, 8, 3), (3, 6, 8)])
def test_stacked_colour_frames_are_one_image(shape):
    env = Spaces(Box(0, 255, shape, np.uint8))
    stacked = wrappers.FrameStackObservation(env, 2)
    assert EnvSource(stacked).open().spec.agents[0].images == ((6, 6, 8),)
    (episode,) = random_play(stacked)
    frames = [frame if shape[0] == 3 else frame.transpose(2, 0, 1) for frame in env.seen[-2:]]
    np.testing.assert_array_equal(episode.pixels[-1].reshape(6, 6, 8), np.concatenate(frames))


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_sys_exit_in_an_env_is_its_failure_but_sigterm_is_not(method):
    def ending(error):
        def end(*arguments, **keywords):
            raise error

        return type("Ending", (Match,), {method: end})

    with pytest.raises(erl.EnvError, match=r"called sys\.exit"):
        random_play(ending(SystemExit(143)))
    with pytest.raises(Terminated):
        random_play(ending(Terminated(143)))


SCRIPT = """
import functools, sys, gymnasium, erl.errors
from erl.envs.source import EnvSource
from erl.collect.collector import Collector, Setup
from erl.workers import ProcessPool
from tests.toys.simple import Match

class Local(Match):
    def __init__(self, quits=False):
        if quits:
            sys.exit()

def pool(env, **kwargs):
    return ProcessPool(functools.partial(Collector, Setup(EnvSource(env, kwargs).resolved())), 1)

gymnasium.register("Local-v0", entry_point="__main__:Local", max_episode_steps=7)
pool("Local-v0").close()
for each in pool("Local-v0"), pool(lambda: gymnasium.make("Local-v0")), pool("__main__:Local", quits=True):
    try:
        print(each.submit("facts").result().time_limit)
    except erl.errors.EnvError as error:
        print(str(error).splitlines()[0])
    each.close()
"""


def test_workers_make_a_scripts_own_env_and_an_idle_one_ends_quietly():
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["7", "7", "__main__:Local called sys.exit while it was being made."]
    assert done.stderr == ""
