"""Whatever an env's spaces and habits, the replay memory holds what really happened."""

import logging

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple, flatten

import erl
from erl.envs.codec.spaces import describe, rebuild
from tests.support import STORE_ALL, small, stored_rows, train
from tests.toys.awkward import Clock, Old, Spaces, Units
from tests.toys.simple import Match

REUSED = np.zeros(2, "f")
OBSERVATIONS = [
    Box(-5, 5, (3,), np.float64),
    Box(0, 9, (2, 2), np.int64),
    Box(-1, 1, ()),
    Box(-np.inf, np.array([1, np.inf], "f")),
    Discrete(4, start=-2),
    MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, 5]]),
    MultiBinary(3),
    Dict(z=Tuple([Discrete(2), Dict(a=Box(0, 1, (2,)))]), b=MultiBinary([2, 2])),
    Tuple([Box(0, 1, (1,)), Dict(a=Discrete(3))]),
]
ACTIONS = [
    Box(np.array([0, -5, 2], "f"), np.array([0.1, -1, 2], "f")),
    Box(-0.3, 0.7, (2, 3), np.float64),
    Box(-2, 3, (2,), np.int32),
    Box(0, 255, (1,), np.uint8),
    Box(1, 2, ()),
    Discrete(3, start=7),
    MultiDiscrete([2, 5], start=[-1, 3]),
    MultiBinary(3),
    Dict(move=Box(0, 4, (2,)), rest=Tuple([Discrete(2), Box(-1, 0, (1,))])),
]


def rows_of(env, steps=500, set=None, **options):
    trainer = erl.Trainer(**small(env, steps=steps, set=STORE_ALL | (set or {}), **options))
    while not trainer.done:
        trainer.round()
    trainer.close()
    return stored_rows(trainer), trainer


@pytest.mark.parametrize("space", OBSERVATIONS + ACTIONS, ids=str)
def test_a_space_survives_its_description(space):
    assert rebuild(describe(space)) == space


@pytest.mark.parametrize("space", OBSERVATIONS, ids=str)
def test_observations_are_stored_as_gymnasium_flattens_them(space):
    rows, trainer = rows_of(env := Spaces(observation_space=space))
    played = env.seen[-len(rows["vector"]) :]  # 64-bit observations are first looked at for an offset
    np.testing.assert_allclose(rows["vector"], [flatten(space, seen) for seen in played], rtol=1e-6)
    assert env.action_space.contains(erl.load_policy(trainer.path).act(space.sample()))


@pytest.mark.parametrize("present", [np.ndarray.tolist, torch.tensor, lambda x: np.copyto(REUSED, x) or REUSED])
def test_an_observation_may_be_a_list_a_tensor_or_one_reused_array(present):
    rows, _ = rows_of(env := Spaces(present=present))
    np.testing.assert_array_equal(rows["vector"], env.seen)


@pytest.mark.parametrize("space", ACTIONS, ids=str)
def test_every_action_is_in_the_space_and_the_warm_up_covers_it(space):
    rows, trainer = rows_of(env := Spaces(action_space=space))
    got, stored = np.array(env.got), rows["action"][rows["remaining"][:, 0] > 0]
    flat = gymnasium.spaces.flatten_space(space)
    low, high = flat.low.astype(float), flat.high.astype(float)
    assert (np.ptp(got[:300], axis=0) >= 0.9 * (high - low)).all()
    if isinstance(space, Box):
        width = high - low + (space.dtype.kind != "f")
        np.testing.assert_allclose((low + high) / 2 + stored * width / 2, got, atol=1e-4)
    policy = erl.load_policy(trainer.path)
    assert policy.action_space == space and space.contains(policy.act(np.zeros(2)))


def test_a_file_that_fails_to_import_is_named_with_its_line(tmp_path):
    (tmp_path / "env.py").write_text("import os\nimport no_such_package\n")
    with pytest.raises(erl.ErlError, match=r"env\.py, line 2 can't be imported: ModuleNotFoundError"):
        train("env.py:make")


def test_infinite_bounds_name_the_setting_that_supplies_them():
    env = Spaces(action_space=Box(np.array([-np.inf, 0], "f"), np.array([np.inf, 9], "f")))
    with pytest.raises(erl.ErlError, match="action_bounds"):
        train(env)
    _, trainer = rows_of(env, action_bounds=(-3, 3))
    np.testing.assert_allclose([np.min(env.got, 0), np.max(env.got, 0)], [[-3, 0], [3, 9]], atol=0.3)
    assert erl.evaluate(trainer.policy, env, episodes=1) == [15]


@pytest.mark.parametrize("kind", [int, np.float32, np.int64, lambda r: np.array([r]), lambda r: [r], torch.tensor])
def test_a_reward_may_be_any_kind_of_one_number(kind):
    rows, _ = rows_of(Spaces(reward=kind), steps=10)
    assert rows["reward"][:6, 0].tolist() == [1, 2, 3, 4, 5, 0]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Spaces(reward=lambda r: np.ones(2)), "one number a step"),
        (Spaces(present=lambda x: x[:1]), r"shape \[1\], and its space has \[2\]"),
        (Spaces(observation_space=Text(4)), "not supported"),
        (Spaces(observation_space=Discrete(2), present=lambda x: 2), "outside its Discrete"),
        (lambda: None, "no reset"),
        ("HalfCheetah-v2", "Use HalfCheetah-v5|use a newer version"),
        ("Pendulum-v0", "Use Pendulum-v1"),
        ("cartpole", "Did you mean CartPole-v1"),
        ("pettingzoo:mpe2.simple_spread_v1", "Did you mean mpe2.simple_spread_v"),
        ("missing.py:make", "no file"),
        (r"C:\envs\missing.py:make", "no file"),
    ],
)
def test_what_cannot_work_is_explained(env, message):
    with pytest.raises(erl.ErlError, match=message):
        train(env)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_make_no_difference(scale):
    plain, scaled = (
        train(lambda s=s: Units(s), steps=2500, set={"learner.gamma": 0}).summary["test_return"] for s in (1, scale)
    )
    assert scaled / scale == pytest.approx(plain, abs=0.2) and plain > -1


def test_an_endless_episode_is_capped_as_a_truncation_and_that_is_said(caplog):
    with caplog.at_level(logging.WARNING):
        rows, _ = rows_of(lambda: Match(length=np.inf), steps=4100)
    assert rows["age"].max() == 2000 and not rows["terminal"].any()
    assert caplog.text.count("capped at 2,000") == 1


def test_the_old_api_tells_a_time_limit_from_a_termination():
    rows, _ = rows_of(Old, steps=300)
    steps = rows["remaining"][:, 0] > 0
    np.testing.assert_array_equal(rows["terminal"][steps], rows["vector"][steps] == 0)
    assert 0.2 < rows["terminal"][steps].mean() < 0.8


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
@pytest.mark.parametrize("workers", [0, 2])
def test_no_stored_transition_crosses_a_vector_envs_reset(mode, workers):
    rows, trainer = rows_of(
        lambda: gymnasium.vector.SyncVectorEnv([Clock] * 5, autoreset_mode=mode), 1000, workers=workers
    )
    now = np.flatnonzero(rows["remaining"][:, 0] > 0)
    assert len(now) == trainer.steps == 1000
    np.testing.assert_array_equal(rows["vector"][now + 1], rows["vector"][now] + [1, 0])
    np.testing.assert_array_equal(rows["reward"][now, 0], rows["vector"][now, 0] + 1)
    step, name = rows["vector"][now].T
    whole = step + rows["remaining"][now, 0] == 3 + name % 5
    np.testing.assert_array_equal(rows["terminal"][now, 0], whole & (name % 2 == 0))
    assert whole.mean() > 0.8
