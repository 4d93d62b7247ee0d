import os

import gymnasium
import numpy as np
import pytest
import torch

import erl
from erl.collect.collector import Collector, Setup
from erl.envs.source import EnvSource
from erl.play import Batch, Job, success_rate
from tests.support import assert_same_run, small, stop_at, stored_rows, toy, train
from tests.toys.goals import Point
from tests.toys.playing import episodes_of

HER = {"replay.hindsight": True}
ACHIEVED, DESIRED, TIME = slice(0, 3), slice(3, 6), 6
POINT = toy("goals.Point")


def first_round(env=POINT, settings=None, **env_kwargs):
    """The rows of the real steps, those of the copies, and the trainer."""
    with erl.Trainer(**small(env, set=HER | (settings or {}), env_kwargs=env_kwargs)) as trainer:
        trainer.round()
        rows = stored_rows(trainer)
    steps = np.flatnonzero(rows["remaining"])
    return rows, steps[: trainer.steps], steps[trainer.steps :], trainer


def originals(rows, real, copies):
    """The real step that each copy was made from."""
    by_action = {rows["action"][step].tobytes(): step for step in real}
    return np.array([by_action[rows["action"][copy].tobytes()] for copy in copies])


@pytest.mark.parametrize("env", [POINT, toy("goals.many_points")])
def test_a_copy_is_a_real_step_under_a_goal_that_its_episode_reached_later(env):
    rows, real, copies, _ = first_round(env)
    vector = rows["vector"]
    assert 3 * len(real) < len(copies) <= 4 * len(real)
    for copy, step in zip(copies, originals(rows, real, copies), strict=True):
        np.testing.assert_equal(vector[[copy, copy + 1], ACHIEVED], vector[[step, step + 1], ACHIEVED])
        np.testing.assert_equal(rows["action"][copy], rows["action"][step])
        goal, future = vector[copy, DESIRED], vector[step + 1 : step + 1 + rows["remaining"][step, 0], ACHIEVED]
        assert (future == goal).all(axis=1).any() and (vector[copy + 1, DESIRED] == goal).all()
        assert np.linalg.norm(vector[step - rows["age"][step], ACHIEVED] - goal) > 0.15  # not met from the start
        assert rows["reward"][copy] == -float(np.linalg.norm(future[0] - goal) > 0.15)
    assert 0.15 < (rows["reward"][copies] == 0).mean() < 0.5
    assert (rows["remaining"][copies] == 1).all() and not rows["terminal"][copies].any()


def test_an_episode_that_stays_within_reach_of_its_start_has_no_copies():
    _, real, copies, _ = first_round(radius=100)
    assert len(real) and not len(copies)


def test_a_copy_terminates_where_the_env_would_under_its_goal():
    rows, _, copies, _ = first_round(stops=True)
    np.testing.assert_equal(rows["terminal"][copies], rows["reward"][copies] == 0)
    rows, _, copies, _ = first_round(falls=True)
    np.testing.assert_equal(rows["terminal"][copies, 0], rows["vector"][copies + 1, TIME] == 5)


class Unspoken(Point):
    """A goal ends its episode, and only `step` knows."""

    compute_terminated = None

    def step(self, action):
        self.t += 1
        self.at = self.at + np.float32(0.3) * action
        reward = self.compute_reward(self.at, self.goal, {})
        return self.observe(), reward, reward == 0, self.t == 12, {}


def test_without_compute_terminated_a_copy_ends_at_its_goal_if_real_steps_do():
    rows, _, copies, _ = first_round(Unspoken, radius=0.6)
    assert rows["terminal"][copies].any()
    np.testing.assert_equal(rows["terminal"][copies], rows["reward"][copies] == 0)


class Batched(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=1) > self.radius)

    def step(self, action):
        self.t += 1
        self.at = self.at + np.float32(0.3) * action
        return self.observe(), self.compute_reward(self.at[None], self.goal[None], [{}])[0], False, self.t == 12, {}


def test_a_reward_that_is_written_for_batches_gives_the_same_copies():
    np.testing.assert_equal(first_round(Batched)[0], first_round(Point)[0])


class Restless(Point):
    """Asked whether a goal is reached, it takes another."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        self.goal = self.goal + np.float32(not info)
        return False

    def step(self, action):
        self.t += 1
        self.at = self.at + np.float32(0.3) * action
        return self.observe(), self.compute_reward(self.at, self.goal, {}), False, self.t == 12, {}


def test_asking_about_a_goal_leaves_the_live_env_alone():
    env = Restless()
    with erl.Trainer(**small(env, set=HER)) as trainer:
        trainer.round()
    assert np.abs(env.goal).max() <= 1


class LaterPenalised(Point):
    played = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.played += 1
        return observation, reward - 5 * (self.played % 900 == 0), *rest


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (LaterPenalised, {}),
        (lambda: gymnasium.wrappers.TransformReward(Point(radius=0.5), lambda paid: paid or 100), {}),
        (Point, {"action_repeat": 2}),
    ],
)
def test_one_real_step_that_cannot_be_recomputed_ends_the_run(env, settings):
    with pytest.raises(erl.ErlError, match="--her"):
        train(env, steps=2000, pop_size=0, set=HER | {"evolution.trial_share": 0} | settings)


def test_the_capacity_counts_real_steps():
    with erl.Trainer(**small(POINT, steps=1000, pop_size=0, set=HER | {"replay.capacity": 1000})) as trainer:
        trainer.run()
    assert trainer._run.training.replay.oldest == 0


def test_a_copy_keeps_the_history_of_its_step():
    rows, real, copies, trainer = first_round(settings={"actor.history": 3})
    for ahead in 0, 1:
        pair = originals(rows, real, copies), copies
        theirs, ours = (trainer._run.training.replay.window(torch.tensor(at + ahead), 3) for at in pair)
        assert torch.equal(theirs.vector[..., ACHIEVED], ours.vector[..., ACHIEVED])
        assert (ours.vector[..., DESIRED] == ours.vector[:, :1, DESIRED]).all()


def test_hindsight_solves_a_task_that_is_too_sparse_without_it():
    def run(her):
        settings = {"replay.hindsight": her, "learner.gamma": 0.9, "learner.updates_per_step": 2, "test.episodes": 30}
        return train(Point, config="sac", steps=3000, pop_size=0, env_kwargs={"radius": 0.25}, set=settings)

    with_it, without = (run(her).summary["test_return"] for her in (True, False))
    assert with_it > -6 and without < -10


def test_the_populations_steps_are_relabelled_too_and_a_resume_on_a_worker_is_exact():
    settings = HER | {"evolution.step_share": 0.5, "evolution.replay_episodes": "all"}
    with erl.Trainer(**small(POINT, set=settings, out="straight")) as trainer:
        run = trainer.run()
    assert run.summary["population_steps"] > 0 and len(trainer.replay) > 4 * trainer.steps
    train(POINT, set=settings, out="broken", callback=stop_at(700))
    erl.train(resume="broken", workers=1)
    assert_same_run("straight", "broken")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Pendulum-v1", "This env has no goals"),
        (toy("goals.NoMethod"), "needs the env's compute_reward"),
        (toy("goals.NeedsInfo"), "an empty info, which raised KeyError"),
        (toy("goals.Penalised"), r"gives -1 for a step that paid -1\.5"),
    ],
)
def test_an_env_that_cannot_be_relabelled_is_refused_before_anything_is_written(env, message):
    with pytest.raises(erl.ErlError, match=message):
        train(env, set=HER, out="run")
    assert not os.listdir()


def test_a_fetch_arm_gets_its_own_rewards():
    rows, _, copies, _ = first_round("gymnasium_robotics:FetchReach-v4", {"exploration.warmup_steps": 50})
    after = rows["vector"][copies + 1]
    distances = np.linalg.norm(after[:, ACHIEVED] - after[:, DESIRED], axis=1)
    np.testing.assert_equal(rows["reward"][copies, 0], -1.0 * (distances > 0.05))


@pytest.mark.parametrize("key", ["is_success", "success"])
@pytest.mark.parametrize(
    "env", [Point, lambda **options: gymnasium.wrappers.FlattenObservation(Point(**options)), toy("goals.many_points")]
)
def test_an_episodes_success_is_the_envs_last_word(env, key):
    collector = Collector(Setup(EnvSource(env, {"radius": 1.5, "key": key})))
    episodes = episodes_of(collector, Batch([Job((None,), seed) for seed in range(20)]))
    verdicts = [episode.reward[-1, 0] == 0 for episode in episodes]
    assert [episode.success for episode in episodes] == verdicts
    assert 0 < success_rate(episode.result for episode in episodes) == np.mean(verdicts) < 1


def transformed(key):
    def halved(seen):
        return seen | {key: seen[key] / 2}

    return gymnasium.wrappers.TransformObservation(Point(), halved, Point().observation_space)


@pytest.mark.parametrize("num_envs", [1, 2])
def test_a_wrapper_may_change_anything_but_the_goals(num_envs):
    with pytest.raises(erl.ErlError, match="a wrapper changes desired_goal"):
        train(lambda: transformed("desired_goal"), set=HER, num_envs=num_envs)
    assert train(lambda: transformed("observation"), set=HER, num_envs=num_envs, steps=100).summary["steps"] == 100
