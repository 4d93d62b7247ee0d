"""Stand-ins that behave as the GPU simulators' sources say that they do."""

import functools
import os
import runpy
import sys
import warnings
from types import SimpleNamespace
from unittest.mock import MagicMock

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector.utils import batch_space

import erl
from erl.envs.arrays import Arrays, arrays_for
from erl.envs.source import EnvSource
from erl.nets import flat
from erl.storage import write_atomically
from tests.support import ROOT, small, stored_rows, train
from tests.toys.tensors import TensorClock

FEW_UPDATES = {"learner.updates_per_step": 0.02}


class Isaac(gymnasium.Env):
    """As ManagerBasedRLEnv: a plain Env of batches, which resets within a step and says nothing of it."""

    opened, is_vector_env, max_episode_length = 0, True, 4
    single_observation_space = Dict({"policy": Box(-9, 9, (1,)), "critic": Box(-99, 99, (2,))})
    single_action_space = Box(-1, 1, (1,))

    def __init__(self, num_envs=6, device="cpu"):
        Isaac.opened += 1
        self.num_envs, self.age = num_envs, torch.zeros(num_envs, 1, device=device)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, seed=None, options=None):
        self.age = self.age * 0
        return self.observe(), {}

    def observe(self):
        return {"policy": self.age, "critic": torch.cat([10 + self.age, -self.age], dim=1)}

    def step(self, action):
        reward, self.age = -action.to(self.age.device)[:, 0].abs(), self.age + 1
        time_out, extras = self.age[:, 0] == 4, {"final_obs": self.observe(), "log": {"speed": self.age.mean() * 0 + 2}}
        self.age = self.age % 4
        return self.observe(), reward, torch.zeros_like(time_out), time_out, extras


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_isaacs_batch_is_slots_opened_once_whose_critic_key_the_actor_never_sees(device, imitated):
    Isaac.opened = 0
    options = small(Isaac, num_envs=6, steps=700, env_kwargs={"device": device}, set=FEW_UPDATES, workers=0)
    with erl.Trainer(**options | ({"workers": None} if device != "cpu" else {})) as trainer:
        run, rows = trainer.run(), stored_rows(trainer)
    assert device == "cpu" or (Isaac.opened, run.summary["device"]) == (1, device)
    age = rows["vector"][:, 0]
    np.testing.assert_equal(rows["vector"], np.stack([age, 10 + age, -age], axis=1))
    assert age.max() == 4 and not rows["terminal"].any()
    assert list(run.policy.observation_space) == ["policy"] and np.nanmean(run.metrics["env/log/speed"]) == 2


def test_drop_observation_takes_a_key_from_an_env_that_resets_within_a_step(imitated):
    wrappers = [{"name": "DropObservation", "keys": ["critic"]}]
    options = small(Isaac, steps=400, env_kwargs={"device": "cuda"}, wrappers=wrappers, set=FEW_UPDATES)
    with erl.Trainer(**options) as trainer:
        trainer.run()
        assert set(stored_rows(trainer)["vector"].ravel()) == {0, 1, 2, 3, 4}


def test_braxs_four_values_tell_a_time_limit_from_a_termination():
    class Brax(Isaac):
        def reset(self):
            return super().reset()[0]

        def step(self, action):
            observations, reward, _, done, _ = super().step(action)
            return observations, reward, done.float(), {"truncation": done * (torch.arange(6) % 2.0)}

    slots = EnvSource(Brax).open()
    slots.reset(0)
    tick = [slots.step(np.zeros((6, 1), np.float32)) for _ in range(4)][-1]
    assert tick.done.all() and tick.terminated[:, 0].tolist() == [True, False] * 3


def test_maniskills_ids_make_their_own_slots_under_its_own_wrapper(monkeypatch):
    def make(num_envs=1):
        return type("BaseEnv", (Isaac,), {"__module__": "mani_skill.envs"})(num_envs)

    make.__module__ = "mani_skill.utils.registration"
    module = SimpleNamespace(ManiSkillVectorEnv=lambda env, **_: TensorClock(env.unwrapped.num_envs))
    monkeypatch.setitem(sys.modules, "mani_skill.vector.wrappers.gymnasium", module)
    Isaac.opened, spec = 0, gymnasium.envs.registration.EnvSpec("Push-v1", functools.partial(make))
    slots = EnvSource("Push-v1", registered=spec, num_envs=5).open()
    assert (slots.slots, type(slots.env), Isaac.opened) == (5, TensorClock, 1)


def test_another_librarys_gpu_array_comes_to_the_host_through_pytorch(imitated, monkeypatch):
    def refuse(**_):
        raise RuntimeError("Unsupported device in DLTensor")

    jax_array = SimpleNamespace(__dlpack__=refuse, __dlpack_device__=lambda: (2, 0))
    monkeypatch.setattr(torch, "from_dlpack", lambda _: torch.arange(3, device="cuda"))
    assert Arrays().get(jax_array).tolist() == [0, 1, 2]


def test_a_tensor_on_the_second_gpu_says_where_it_is(imitated):
    assert arrays_for(torch.zeros(2, device="cuda:1")).device == "cuda:1"


@pytest.mark.parametrize("config", ["default", "es"])
def test_gymnasiums_copies_may_be_wrapped_to_give_gpu_tensors(config, imitated):
    class ToCuda(gymnasium.vector.VectorWrapper):
        def reset(self, **options):
            return torch.as_tensor(self.env.reset(**options)[0], device="cuda"), {}

        def step(self, actions):
            *values, _ = self.env.step(actions.cpu().numpy())
            return *(torch.as_tensor(own, device="cuda") for own in values), {}

    def make():
        return ToCuda(gymnasium.make_vec("Pendulum-v1", 4, max_episode_steps=10))

    assert train(make, config=config, steps=600, set=FEW_UPDATES).summary["device"] == "cuda:0"


def test_workers_are_refused_for_an_env_on_a_gpu():
    with pytest.raises(erl.ErlError, match="Drop --workers"):
        train(TensorClock, env_kwargs={"device": "meta"}, workers=1)


def test_a_users_flatten_parameters_leaves_a_recurrent_layer_in_the_genome(monkeypatch):
    def as_cudnn(layer):
        for weight in layer.parameters():
            weight.data = weight.data.clone()

    monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", as_cudnn)
    genome = flat.bind(layer := torch.nn.GRU(2, 3), "cpu")
    layer.flatten_parameters()
    genome.zero_()
    assert not layer.weight_hh_l0.any()


def test_cudnns_advice_to_flatten_is_not_passed_on(recwarn):
    flat.bind(torch.nn.GRU(2, 3), "cpu")
    warnings.warn("RNN module weights are not part of single contiguous chunk of memory.", stacklevel=1)
    assert not recwarn


def test_macos_is_asked_to_empty_the_drives_cache(monkeypatch, tmp_path):
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setitem(sys.modules, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, call: calls.append(call)))
        write_atomically(tmp_path / "file", "text")
    assert calls == [51, 51]


class ManiSkillVectorEnv(gymnasium.vector.VectorEnv):
    """As ManiSkill's: it keeps its env in `_env`. That pays 1 at every step, and terminates on success."""

    __module__ = "mani_skill.vector.wrappers.gymnasium"
    single_observation_space = single_action_space = Box(-1, 1, (1,))
    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}

    def __init__(self, env, ignore_terminations=False):
        self._env, self.num_envs, self.ignore_terminations = env, env.unwrapped.num_envs, ignore_terminations

    @property
    def unwrapped(self):
        return self._env.unwrapped

    def reset(self, seed=None, options=None):
        self.unwrapped._elapsed_steps = torch.zeros(self.num_envs, dtype=torch.int32)
        return torch.zeros(self.num_envs, 1), {}

    def step(self, actions):
        core, success, seen = self.unwrapped, actions[:, 0] > 0, torch.zeros(self.num_envs, 1)
        core._elapsed_steps += 1
        terminated, truncated = success & (not self.ignore_terminations), core._elapsed_steps >= 50
        core._elapsed_steps[terminated | truncated] = 0
        return seen, torch.ones(self.num_envs), terminated, truncated, {"success": success, "final_observation": seen}


@pytest.fixture
def mani_skill(monkeypatch):
    module = SimpleNamespace(ManiSkillVectorEnv=ManiSkillVectorEnv)
    monkeypatch.setitem(sys.modules, ManiSkillVectorEnv.__module__, module)
    core = type("BaseEnv", (Isaac,), {"__module__": "mani_skill.envs", "max_episode_length": 0})
    core.metadata = ManiSkillVectorEnv.metadata
    return EnvSource(lambda: gymnasium.wrappers.TimeLimit(core(), 50)).open()


def test_success_in_maniskill_does_not_cost_the_rest_of_the_episodes_rewards(mani_skill):
    mani_skill.reset(0)
    tick = mani_skill.step(np.ones((6, 1), np.float32))
    assert tick.success.all() and not tick.terminated.any()


def test_maniskills_time_limit_is_seen(mani_skill):
    assert mani_skill.time_limit == 50


class IsaacWithItsCounter(Isaac):
    max_episode_length = 40

    def reset(self, seed=None, options=None):
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.int64, device=self.age.device)
        return super().reset()

    def step(self, action):
        self.episode_length_buf += 1
        self.age, time_out = self.episode_length_buf[:, None].float(), self.episode_length_buf >= 40
        extras, self.episode_length_buf = {"final_obs": self.observe()}, self.episode_length_buf % 40
        self.age = self.age % 40
        return self.observe(), torch.ones_like(self.age[:, 0]), torch.zeros_like(time_out), time_out, extras


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_simulators_slots_do_not_stay_in_step(device, imitated):
    options = small(IsaacWithItsCounter, num_envs=20, steps=5000, env_kwargs={"device": device}, set=FEW_UPDATES)
    with erl.Trainer(**options) as trainer:
        while trainer.steps < 1500:
            trainer.round()
        ages = trainer._run.rollouts.pool.service.env.env.env.episode_length_buf.tolist()
        run = trainer.run()
    assert len(set(ages)) == 20 and run.summary["generation"] > 0
    assert set(run.metrics["episode_return"][np.isfinite(run.metrics["episode_return"])]) == {40}


def test_a_camera_in_an_unbounded_box_is_an_image():
    class Camera(gymnasium.Env):
        observation_space, action_space = Box(-np.inf, np.inf, (20, 20, 3)), Box(-1, 1, (1,))

        def reset(self, seed=None, options=None):
            return np.linspace(-2, 300, 1200, dtype="f").reshape(20, 20, 3), {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    policy, seen = train(Camera, steps=5).policy, Camera().reset()[0]
    (agent,) = policy.network.spec.agents
    assert (agent.vector, agent.images) == (0, ((3, 20, 20),))
    np.testing.assert_allclose(policy.act(seen), policy.module(torch.tensor(seen)[None])[0].detach(), atol=1e-5)


def test_the_brax_example_leaves_the_gpus_memory_to_the_learner(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for name in "jax", "jax.numpy", "brax":
        monkeypatch.setitem(sys.modules, name, MagicMock())
    runpy.run_path(str(ROOT / "examples/brax_env.py"))
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
