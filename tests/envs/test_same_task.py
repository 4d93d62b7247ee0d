"""An env is the same task by every way in, and what it says reaches the learner."""

import warnings
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import erl
from erl.collect.collector import Collector, Setup
from erl.envs.source import EnvSource
from erl.play import Batch, Job
from tests.cli.inline import inline
from tests.support import SMALL_FLAGS, small, stored_rows, train
from tests.toys.awkward import Clock, Spaces
from tests.toys.playing import episodes_of, random_play
from tests.toys.simple import Match
from tests.toys.teams import Shifts


def other_task(num_envs):
    return gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * num_envs)


def test_a_vector_form_that_is_another_task_is_not_used(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Twofold-v0", entry_point=Match, vector_entry_point=other_task)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert EnvSource(spec.id, num_envs=2).open().spec == EnvSource(spec.id).open().spec


@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_reward_may_be_an_array_of_one_number(num_envs):
    def env():
        return gymnasium.wrappers.TransformReward(Match(), lambda _: np.array([2.0]))

    assert train(env, num_envs=num_envs, steps=400).summary["test_return"] == 20


class SaysItOnce(Match):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"is_success": True, "behavior": [7.0]} if self.t == 9 else {}


def test_a_repeated_action_keeps_what_its_earlier_steps_said():
    with closing(Collector(Setup(EnvSource(SaysItOnce, action_repeat=2)))) as collector:
        (episode,) = episodes_of(collector, Batch([Job((None,), seed=0)]))
    assert episode.success and list(episode.behavior) == [7]


class Forgetful(gymnasium.vector.SyncVectorEnv):
    """Resets in the same step, and doesn't say what was last seen."""

    def step(self, actions):
        *outcome, _ = super().step(actions)
        return *outcome, {}


def test_a_step_whose_last_observation_was_never_seen_is_not_bootstrapped_from():
    with erl.Trainer(**small(lambda: Forgetful([Clock] * 4, autoreset_mode="SameStep"))) as trainer:
        trainer.round()
        rows = stored_rows(trainer)
    now = np.flatnonzero((rows["remaining"][:, 0] > 0) & ~rows["terminal"][:, 0])
    assert len(now) > 100
    np.testing.assert_array_equal(rows["vector"][now + 1], rows["vector"][now] + [1, 0])


class TimeStamped(Match):
    observation_space = Box(0, np.inf, (2,), np.float64)

    def observe(self):
        return 1.7e9 + super().observe().astype(np.float64)


class Dropouts(Match):
    """One reading in 300 is the sensor's code for no value."""

    observation_space = Box(-1, 99999, (2,), np.float32)

    def observe(self):
        return np.where(self.np_random.random(2) < 1 / 300, 99999, super().observe()).astype(np.float32)


@pytest.mark.parametrize("env", [TimeStamped, Dropouts])
def test_small_changes_among_large_values_are_learned_from(env):
    run = train(env, steps=3000, pop_size=0, set={"learner.gamma": 0, "learner.updates_per_step": 0.3})
    assert np.median(erl.evaluate(erl.load_policy(run.path), env)) > -1  # doing nothing gets -3.3


def test_a_value_a_little_out_of_bounds_is_no_cause_for_a_warning(caplog):
    random_play(lambda: gymnasium.wrappers.TransformObservation(Match(500), lambda seen: 1.01 * seen, None))
    assert not caplog.text


class BreaksOnSomeSeeds(Match):
    def reset(self, *, seed=None, options=None):
        self.breaks = seed is not None and seed % 8 == 0
        return super().reset(seed=seed)

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, np.nan if self.breaks and self.t == 9 else reward, *rest


def test_test_episodes_that_broke_are_counted():
    summary = train(BreaksOnSomeSeeds, steps=100, set={"test.episodes": 80}).summary
    assert 2 <= summary["broken_test_episodes"] <= 25


def test_the_command_line_shows_an_envs_own_warnings(tmp_path):
    (tmp_path / "own.py").write_text(
        "import gymnasium, warnings\n"
        "def make():\n    warnings.warn('the sensor is cold')\n    return gymnasium.make('Pendulum-v1')\n"
    )
    with warnings.catch_warnings(record=True) as shown:
        inline("run", "--env", "own.py:make", "--steps", 10, "--workers", 0, *SMALL_FLAGS)
    assert "the sensor is cold" in [str(warning.message) for warning in shown]


class MasksByMethod(Shifts):
    def observe(self, agents):
        return super().observe(agents)[0], {agent: {} for agent in agents}

    def action_masks(self):
        return {"steady": [1, 0, 1]}


def test_a_teams_action_masks_method_is_obeyed():
    chosen = np.concatenate([episode.action[:, 1:4] for episode in random_play(MasksByMethod, episodes=10)])
    assert chosen.any(axis=0).tolist() == [True, False, True]


class Masked(gymnasium.Env):
    observation_space = Dict(action_mask=MultiBinary(2), seen=Box(0, 1, (1,)))
    action_space = Discrete(2)

    def __init__(self, also_in_info=False):
        self.seen = {"action_mask": np.int8([1, 0]), "seen": np.ones(1, "f")}
        self.info = {"action_mask": [1, 0]} if also_in_info else {}

    def reset(self, *, seed=None, options=None):
        return self.seen, self.info

    def step(self, action):
        return self.seen, -float(action), True, False, self.info


def test_a_wrapper_that_hides_the_only_mask_is_refused():
    options = {"wrappers": ["FlattenObservation"], "steps": 50}
    with pytest.raises(erl.ErlError, match="mixes the key action_mask"):
        train(Masked, **options)
    assert train(Masked, env_kwargs={"also_in_info": True}, **options).summary["test_return"] == 0


def test_a_grid_of_floats_is_stored_as_it_was_given():
    env = Spaces(Box(0, 1, (6, 6, 3), np.float32), present=lambda seen: seen / 1000)
    (episode,) = random_play(env)
    np.testing.assert_allclose(episode.pixels[-1].reshape(3, 6, 6) / 255, env.seen[-1].transpose(2, 0, 1) / 1000, 1e-5)


class BlowsUp(gymnasium.Wrapper):
    def step(self, action):
        if self.unwrapped.data.time > 0.12:
            self.unwrapped.data.qvel[:] = 1e12
        return self.env.step(action)


def unstable():
    return BlowsUp(gymnasium.make("HalfCheetah-v5"))


@pytest.mark.parametrize(
    "env",
    [
        unstable,
        lambda: gymnasium.wrappers.TransformObservation(unstable(), lambda x: {"x": x}, Dict(x=Box(-9e9, 9e9, (17,)))),
        lambda: gymnasium.vector.SyncVectorEnv([unstable] * 2),
    ],
)
def test_a_step_in_which_mujoco_blew_up_is_a_fault_and_is_not_stored(env):
    (episode,) = random_play(env)
    assert len(episode) == 3 and "became unstable at step 4" in episode.fault


def test_an_error_of_erls_own_is_not_blamed_on_the_env(monkeypatch):
    monkeypatch.setattr("erl.collect.noise.Noise._draw_standard", lambda noise: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        random_play(Match)


def test_a_space_that_cannot_be_read_is_named_with_a_way_out():
    space = Dict(image=Box(0, 1, (2,)), mission=gymnasium.spaces.Text(200))
    with pytest.raises(erl.ErlError, match=r"mission.*DropObservation"):
        random_play(Spaces(space))
