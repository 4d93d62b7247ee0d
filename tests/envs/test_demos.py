import json
import os
import warnings
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import erl
from erl.envs.source import EnvSource
from erl.replay.demos import read_demos
from tests.support import assert_same_run, small, stop_at, stored_rows, toy, train
from tests.toys.goals import Point

KEYS = "observations", "actions", "rewards", "next_observations", "terminations", "truncations"


def record(env, episodes, choose=None):
    """Each step as a tuple in the order of KEYS."""
    steps = []
    env.action_space.seed(0)
    for seed in range(episodes):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            action = choose(observation) if choose else env.action_space.sample()
            after, reward, terminated, truncated, _ = env.step(action)
            steps.append((observation, action, reward, after, terminated, truncated))
            observation, done = after, terminated or truncated
    return steps


def stacked(values):
    if isinstance(values[0], dict):
        return {key: np.array([value[key] for value in values]) for key in values[0]}
    return np.array(values)


def as_arrays(steps):
    arrays = {}
    for name, column in zip(KEYS, map(stacked, zip(*steps, strict=True)), strict=True):
        arrays |= {f"{name}/{key}": part for key, part in column.items()} if type(column) is dict else {name: column}
    return arrays


def pendulum_arrays():
    return as_arrays(record(gymnasium.make("Pendulum-v1", max_episode_steps=5), 3))


def test_an_npz_fills_the_replay_in_the_actors_units_and_counts_as_no_steps():
    np.savez("demos.npz", **(arrays := pendulum_arrays()))
    with erl.Trainer(**small("Pendulum-v1", demos="demos.npz", imitate_demos=False)) as trainer:
        rows = stored_rows(trainer)
        assert trainer.steps == 0
    steps = np.flatnonzero(rows["remaining"])
    assert rows["remaining"][steps, 0].tolist() == [5, 4, 3, 2, 1] * 3 and not rows["terminal"].any()
    np.testing.assert_equal(rows["vector"][steps], arrays["observations"])
    np.testing.assert_equal(rows["vector"][steps + 1], arrays["next_observations"])
    np.testing.assert_allclose(rows["action"][steps], arrays["actions"] / 2)
    np.testing.assert_allclose(rows["reward"][steps, 0], arrays["rewards"], rtol=1e-6)


def test_steps_in_any_order_keep_their_own_successors():
    arrays = {name: array[::-1] for name, array in pendulum_arrays().items()}
    np.savez("demos.npz", **arrays)
    episodes = read_demos("demos.npz", EnvSource("Pendulum-v1").open().spec)
    np.testing.assert_equal(np.concatenate([e.vector[1:] for e in episodes]), arrays["next_observations"])


@pytest.mark.parametrize("name", ["minari:toys/mixed-v0", "store/toys/mixed-v0", "folder"])
def test_nested_spaces_come_back_from_minari_and_from_a_folder_of_npz(name, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", os.path.abspath("store"))
    env = gymnasium.make("erl/Mixed-v0")
    steps = record(env, 1)
    seen, actions, rewards, after, terminations, truncations = zip(*steps, strict=True)
    rest = {"rewards": list(rewards), "terminations": list(terminations), "truncations": list(truncations)}
    buffer = EpisodeBuffer(observations=stacked([*seen, after[-1]]), actions=stacked(actions), **rest)
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("toys/mixed-v0", [buffer], env)
    Path("folder").mkdir()
    np.savez("folder/one.npz", **as_arrays(steps))
    with erl.Trainer(**small("erl/Mixed-v0", demos=name, imitate_demos=False)) as trainer:
        rows = stored_rows(trainer)
    np.testing.assert_allclose(
        rows["action"][:-1], [[a["force"][0] - 1, *np.eye(3)[a["lever"]]] for a in actions], atol=1e-6
    )
    expected = [gymnasium.spaces.flatten(env.observation_space, each) for each in [*seen, after[-1]]]
    np.testing.assert_allclose(rows["vector"], expected)
    assert rows["terminal"][:-1].all()

    described = json.loads((file := Path("store/toys/mixed-v0/data/metadata.json")).read_text())
    file.write_text(json.dumps({key: value for key, value in described.items() if key != "action_space"}))
    with pytest.raises(erl.ErlError, match="doesn't store its spaces"):
        train("erl/Mixed-v0", demos="minari:toys/mixed-v0")


def test_demonstrations_teach_a_task_that_is_too_sparse_without_them_and_a_resume_needs_no_file():
    def expert(seen):
        return ((seen["desired_goal"] - seen["achieved_goal"]) / 0.3).clip(-1, 1)

    np.savez("demos.npz", **as_arrays(record(Point(), 40, expert)))
    options = {"env": toy("goals.Point"), "set": {"test.episodes": 30}}
    assert train(**options).summary["success_rate"] < 0.1
    assert train(**options, demos="demos.npz", out="straight").summary["success_rate"] > 0.8
    train(**options, demos="demos.npz", out="broken", callback=stop_at(1))
    os.remove("demos.npz")
    erl.train(resume="broken", workers=0)
    assert_same_run("straight", "broken")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.zeros((15, 4))}, r"observations has shape \[15, 4\], and this env's would have \[15, 3\]"),
        ({"actions": np.zeros((14, 1))}, r"actions has shape \[14, 1\]"),
        ({"actions": np.full((15, 1), 3.0)}, "outside the bounds"),
        ({"rewards": np.full(15, np.nan)}, "rewards holds something else than finite numbers"),
        ({"truncations": None}, "no array truncations"),
        ({"observations": np.array([{}] * 15)}, "from arrays of numbers"),
        ({key: np.zeros((0, *[3] * ("obs" in key))) for key in KEYS}, "no steps"),
    ],
)
def test_demonstrations_that_do_not_fit_are_refused_before_anything_is_written(change, message):
    np.savez("demos.npz", **{key: array for key, array in (pendulum_arrays() | change).items() if array is not None})
    with pytest.raises(erl.ErlError, match=message):
        train("Pendulum-v1", demos="demos.npz")
    assert os.listdir() == ["demos.npz"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("text.npz", "can't read"), ("D4RL/pen/human-v2", "write minari:ID"), ("minari:no/such-v0", "minari download")],
)
def test_demonstrations_that_cannot_be_read_are_explained(name, message, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", os.path.abspath("store"))
    Path("text.npz").write_text("hello")
    with pytest.raises(erl.ErlError, match=message):
        train("Pendulum-v1", demos=name)


def test_next_observations_that_differ_by_rounding_keep_an_episode_whole():
    arrays = pendulum_arrays()
    np.savez("demos.npz", **arrays | {"next_observations": arrays["next_observations"].round(5)})
    assert list(map(len, read_demos("demos.npz", EnvSource("Pendulum-v1").open().spec))) == [5, 5, 5]


def test_demos_outlast_the_steps_that_come_after_them():
    np.savez("demos.npz", **(arrays := pendulum_arrays()))
    options = small("Pendulum-v1", demos="demos.npz", imitate_demos=False, pop_size=0, set={"replay.capacity": 500})
    with erl.Trainer(**options) as trainer:
        trainer.run()
        held = trainer._run.training.replay.columns["vector"]
    assert {row.tobytes() for row in arrays["observations"]} <= {row.tobytes() for row in np.asarray(held)}


def test_a_file_of_demos_is_known_by_its_suffix_in_any_case_and_a_missing_array_lists_the_others():
    spec, arrays = EnvSource("Pendulum-v1").open().spec, pendulum_arrays()
    with open("DEMOS.NPZ", "wb") as file:
        np.savez(file, **arrays)
    assert len(read_demos("DEMOS.NPZ", spec)) == 3
    np.save("demos.npy", arrays["actions"])
    with pytest.raises(erl.ErlError, match=r"takes only \.npz files"):
        read_demos("demos.npy", spec)
    np.savez("other.npz", paid=arrays.pop("rewards"), **arrays)
    with pytest.raises(erl.ErlError, match=r"rewards.*paid"):
        read_demos("other.npz", spec)
