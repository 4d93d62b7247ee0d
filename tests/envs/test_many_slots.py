"""The ways into the array path."""

import runpy
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import erl
from erl.collect.collector import Collector, Setup
from erl.collect.tape import TurnTape
from erl.envs.arrays import Tensors
from erl.envs.source import EnvSource
from erl.errors import ErlError
from erl.nets.team import TeamNetwork
from erl.play import Batch, Job
from tests.cli.inline import inline
from tests.support import ROOT, SMALL_FLAGS, STORE_ALL, small, stored_rows, train
from tests.toys.awkward import Clock, Poisoned
from tests.toys.playing import episodes_of, random_play, untrained
from tests.toys.simple import Match
from tests.toys.tensors import CapsuleClock, TensorClock


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        ("CartPole-v1", "CartPoleVectorEnv"),
        ("Pendulum-v1", "TimeLimit"),
        (Match, "Match"),
        (TensorClock, "TensorClock"),
        ("envpool:CartPole-v1", "CartPoleGymnasiumEnvPool"),
        ("pettingzoo:mpe2.simple_spread_v4", "Env"),
    ],
)
def test_num_envs_takes_an_envs_own_vector_form_where_it_has_one(env, kind):
    with erl.Trainer(**small(env, num_envs=5, steps=900)) as trainer:
        opened = trainer._run.rollouts.pool.service.env
        assert opened.slots == 5 and (kind == "Env" or type(opened.env).__name__ == kind)
        run = trainer.run()
    assert run.summary["steps"] == 900 and run.summary["updates"] and np.isfinite(run.summary["test_return"])


def test_a_policy_from_a_pool_plays_in_one_of_its_envs():
    assert (
        inline(
            "run",
            "--env",
            "envpool:Pendulum-v1",
            "--num-envs",
            4,
            "--steps",
            900,
            "--out",
            "run",
            "--workers",
            0,
            *SMALL_FLAGS,
        ).returncode
        == 0
    )
    assert "in 200 steps" in inline("play", "run", "--episodes", 1).stdout


@pytest.mark.parametrize(
    ("env", "options", "words"),
    [
        (Match(), {"num_envs": 2}, "can't make copies"),
        ("unity:editor", {"num_envs": 2}, "more areas"),
        (lambda: SyncVectorEnv([Match] * 3), {"num_envs": 2}, "its own 3 slots"),
        ("Pendulum-v1", {"num_envs": 0}, "num_envs is 0"),
        ("envpool:Cartpol-v1", {}, "Did you mean CartPole-v1"),
        ("envpool:CartPole-v1", {"env_kwargs": {"num_thread": 1}}, "Did you mean num_threads"),
        ("envpool:CartPole-v1", {"num_envs": 4, "env_kwargs": {"batch_size": 2}}, "Drop its batch_size"),
    ],
)
def test_what_cant_be_multiplied_says_why(env, options, words):
    with pytest.raises(ErlError, match=words):
        train(env, **options)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_job_plays_in_a_slot_as_it_does_in_a_single_env(kind, mode):
    """With its own seed, to its final observation, and under the time limit."""

    def make():
        return gymnasium.make("CartPole-v1", max_episode_steps=9)

    (player,) = untrained(make).network.players()
    players = (player._replace(genome=0 * player.genome),)  # it always pushes left, and falls in 8 to 11 steps
    jobs = [Job(players, seed) for seed in range(12)]
    results = []
    for env in make, lambda: kind([make] * 2, autoreset_mode=mode):
        with closing(Collector(Setup(EnvSource(env)))) as collector:
            results.append(episodes_of(collector, Batch(jobs)))
    assert {episode.terminated[-1, 0] for episode in results[0]} == {True, False}
    for alone, in_slot in zip(*results, strict=True):
        for name in "vector", "action", "reward", "terminated", "complete":
            np.testing.assert_array_equal(getattr(in_slot, name), getattr(alone, name))


class Doors(gymnasium.Env):
    """Only the door that it shows may be taken. Its mask has the given form."""

    observation_space = spaces.Discrete(3, start=1)

    def __init__(self, form):
        self.form = form
        self.action_space = spaces.Dict(door=spaces.Discrete(3)) if form == "dict" else spaces.Discrete(3)

    def look(self):
        self.door = self.np_random.integers(3)
        flags = np.int8(np.arange(3) == self.door)
        masks = {"flat": flags, "list": flags.tolist(), "tuple": (flags,), "dict": {"door": flags}}
        return self.door + 1, {"action_mask": masks[self.form], "is_success": self.door == 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        assert (action["door"] if self.form == "dict" else action) == self.door
        seen, info = self.look()
        return seen, 1.0, False, self.np_random.random() < 0.3, info


@pytest.mark.parametrize("form", ["flat", "list", "tuple", "dict"])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrapper", [lambda env: env, DictInfoToList])
def test_every_form_of_mask_is_obeyed_and_stored_to_the_final_observation(form, mode, wrapper):
    episodes = random_play(lambda: wrapper(SyncVectorEnv([lambda: Doors(form)] * 3, autoreset_mode=mode)), episodes=9)
    for episode in episodes:
        np.testing.assert_array_equal(episode.mask, episode.vector)
        assert episode.success == episode.vector[-1, 0]


def test_images_in_slots_are_stored_as_in_a_single_env():
    alone = random_play("erl/Catch-v0", episodes=3)
    in_slots = random_play(lambda: gymnasium.make_vec("erl/Catch-v0", 2), episodes=3)
    for one, other in zip(alone, in_slots, strict=True):
        np.testing.assert_array_equal(one.pixels[0], other.pixels[0])


@pytest.mark.parametrize(("what", "words"), [("observation", "observation[1] is NaN"), ("reward", "reward is NaN")])
def test_a_fault_ends_only_its_own_slots_episode(what, words):
    class Unseeded(Poisoned):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=1 if seed is None else seed)

    episodes = random_play(lambda: SyncVectorEnv([lambda: Unseeded(what, np.nan)] * 3), episodes=7)
    assert [len(episode) for episode in episodes] == [3, 10, 10, 10, 10, 3, 10]
    assert f"{words} at step 4 of the episode with seed 5" in episodes[5].fault


def test_the_cap_ends_episodes_in_slots():
    for make in lambda: SyncVectorEnv([lambda: Match(10**6)] * 2), lambda: gymnasium.make_vec("CartPole-v1", 2):
        assert [(len(episode), episode.complete) for episode in random_play(make, 5, cap=4)] == [(4, True)] * 5


def test_a_wrong_shape_names_the_space():
    env = SyncVectorEnv([Clock] * 2)
    env.step = lambda actions: (np.zeros((2, 3)), *SyncVectorEnv.step(env, actions)[1:])
    with pytest.raises(ErlError, match=r"has shape \[2, 3\]"):
        random_play(env)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(("env", "as_tensors"), [(TensorClock, False), (TensorClock, True), (CapsuleClock, True)])
def test_tensors_reach_the_replay_as_the_env_gave_them(env, mode, as_tensors, monkeypatch):
    if as_tensors:
        monkeypatch.setattr("erl.envs.adapters.vector.arrays_for", lambda sample: Tensors("cpu"))
    with erl.Trainer(**small(env, env_kwargs={"mode": mode}, set=STORE_ALL | {"evolution.step_share": 0.5})) as trainer:
        run, rows = trainer.run(), stored_rows(trainer)
    now = np.flatnonzero(rows["remaining"][:, 0])
    assert len(now) == 1500 and run.summary["generation"] > 1
    np.testing.assert_allclose(rows["vector"][now + 1], np.c_[rows["vector"][now, 0] + 1, 2 * rows["action"][now]])
    np.testing.assert_allclose(rows["reward"][now], -2 * np.abs(rows["action"][now]))
    ends = rows["vector"][now, 0] + rows["remaining"][now, 0]
    assert set(ends[rows["terminal"][now, 0]]) == {4, 6}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("repeat", [1, 2])
def test_a_step_never_reads_from_the_device(mode, repeat, monkeypatch):
    """A tensor on PyTorch's meta device has no values, so any attempt fails."""
    monkeypatch.setattr("erl.envs.adapters.vector.arrays_for", lambda sample: Tensors("meta"))
    monkeypatch.setattr("erl.envs.adapters.vector.slot_of", lambda batch, slot: np.zeros(2))  # which a reset does read
    tapes = []

    def split(tape: TurnTape, *_):
        tapes.append(tape)
        raise ErlError("the turn is over")

    monkeypatch.setattr("erl.collect.fleet.EpisodeSplitter", split)
    with closing(Collector(Setup(EnvSource(TensorClock(mode=mode, device="meta"), action_repeat=repeat)))) as collector:
        jobs = [Job(TeamNetwork(collector.blueprint, seed).players(), seed, noise=0.1) for seed in range(3)]
        with pytest.raises(ErlError, match="the turn is over"):
            episodes_of(collector, Batch(jobs, spare=Job((None,), 0)))
    assert len(tapes[0].after) >= 64 and tapes[0].actions[-1].is_meta


def compare_warp_with_gymnasium(device):
    pytest.importorskip("mujoco_warp")
    ours = runpy.run_path(str(ROOT / "examples/warp_cheetah.py"))["WarpCheetah"](2, device)
    theirs = [gymnasium.make("HalfCheetah-v5").unwrapped for _ in range(2)]
    ours.reset(seed=0)
    for actions in np.random.default_rng(0).uniform(-1, 1, (30, 2, 6)).astype("f"):
        for slot, env in enumerate(theirs):  # from the same state, since rounding errors would grow
            env.set_state(ours.position[slot].cpu().numpy(), ours.velocity[slot].cpu().numpy())
        observations, rewards, *_ = ours.step(torch.tensor(actions, device=device))
        for slot, env in enumerate(theirs):
            observation, reward, *_ = env.step(actions[slot])
            np.testing.assert_allclose(observations[slot].cpu(), observation, atol=0.01)
            assert rewards[slot].item() == pytest.approx(reward, abs=0.01)


@pytest.mark.slow  # Warp takes half a minute to compile its kernels
def test_warp_moves_as_gymnasiums_cheetah_does():
    compare_warp_with_gymnasium("cpu")
