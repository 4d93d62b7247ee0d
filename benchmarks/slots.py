"""Many slots at once: `python benchmarks/slots.py [NAME...]`. Each figure is in steps a second, on one core.

`released PATH` compares with the erl in a checkout at PATH. A run is timed from the end of its warm-up, with no tests.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import Any

import gymnasium
import harness
import numpy as np

import erl

CHEETAH, POLE = "HalfCheetah-v5", "CartPole-v1"
_WARM_UP = 10_000


def pace(env: Any, steps: int, **options: Any) -> float:
    with tempfile.TemporaryDirectory() as out:
        trainer = erl.Trainer(env, steps=10**9, out=out, workers=0, test={"episodes": 0}, **options)
        with trainer:
            while trainer.steps < _WARM_UP:
                trainer.round()
            first, start = trainer.steps, time.perf_counter()
            while trainer.steps < first + steps:
                trainer.round()
            return (trainer.steps - first) / (time.perf_counter() - start)


def ga(slots: int, steps: int) -> float:
    return pace(partial(gymnasium.make_vec, POLE, slots, "vector_entry_point"), steps, config="ga")


def released(checkout: str) -> dict[str, Any]:
    def theirs() -> float:
        code = "import slots; print(slots.ga(1024, 200_000))"
        path = os.pathsep.join([checkout, os.path.dirname(__file__)])
        command = [sys.executable, "-P", "-c", code]
        return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))

    return harness.race({"erl": partial(ga, 1024, 4_000_000), "released": theirs}, repeats=3, warm_up=False)


class Free(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """A simulator of HalfCheetah's sizes that costs nothing."""

    max_episode_steps = 1000

    def __init__(self, num_envs: int = 4096) -> None:
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = (gymnasium.spaces.Box(-1, 1, (n,)) for n in (17, 6))
        self._seen = np.random.default_rng(0).uniform(-1, 1, (num_envs, 17)).astype(np.float32)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._age = 0
        return self._seen, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._age += 1
        is_over = np.full(self.num_envs, self._age % self.max_episode_steps == 0)
        return self._seen, actions[:, 0], np.zeros_like(is_over), is_over, {"final_obs": self._seen}


def free() -> dict[str, Any]:
    """The default, where the simulator, the actors and the updates cost next to nothing, as on a GPU."""
    small = {"actor.hidden": [], "learner.deviation_hidden": [], "learner.updates_per_step": 2e-5}
    return harness.race({"erl": partial(pace, Free, 3_000_000, set=small, checkpoint_seconds=3600)}, 3, warm_up=False)


def scaling() -> dict[str, Any]:
    return harness.race({str(slots): partial(ga, slots, 4_000_000) for slots in (256, 4096)}, 3, warm_up=False)


def es() -> dict[str, Any]:
    import envpool

    def bare() -> float:
        pool = envpool.make_gymnasium(CHEETAH, num_envs=64, num_threads=1)
        actions = np.random.default_rng(0).uniform(-1, 1, (1000, 64, 6))
        pool.reset()
        return 64_000 / harness.seconds(lambda: [pool.step(action) for action in actions])

    in_pool = partial(pace, f"envpool:{CHEETAH}", 128_000, config="es", num_envs=64, env_kwargs={"num_threads": 1})
    rivals = {
        "erl in the pool": in_pool,
        "the bare pool": bare,
        "erl in one slot": partial(pace, CHEETAH, 60_000, config="es"),
    }
    return harness.race(rivals, repeats=3, warm_up=False)


def ppo() -> dict[str, Any]:
    """Both make ten passes over batches of 2,048 steps, in minibatches of 64."""
    import envpool
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnv

    class Pool(VecEnv):
        """As EnvPool's own example for Stable-Baselines3 does it: an env that has ended is reset at once."""

        def __init__(self) -> None:
            self.pool = envpool.make_gymnasium(POLE, num_envs=64, num_threads=1)
            super().__init__(64, self.pool.observation_space, self.pool.action_space)

        def reset(self) -> Any:
            return self.pool.reset()[0]

        def step_async(self, actions: np.ndarray) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            observations, rewards, terminated, truncated, _ = self.pool.step(self.actions)
            done, infos = terminated | truncated, [{} for _ in range(64)]
            for slot in np.flatnonzero(done):
                infos[slot] = {
                    "terminal_observation": observations[slot].copy(),
                    "TimeLimit.truncated": truncated[slot],
                }
            if done.any():
                observations[done] = self.pool.reset(np.flatnonzero(done).astype(np.int32))[0]
            return observations, rewards, done, infos

        def get_attr(self, *_: Any) -> list[None]:
            return [None] * 64

        close = set_attr = env_method = env_is_wrapped = get_attr

    def theirs() -> float:
        model = PPO("MlpPolicy", Pool(), n_steps=32, device="cpu")
        return 20_480 / harness.seconds(lambda: model.learn(20_480))

    ours = partial(pace, f"envpool:{POLE}", 100_000, config="ppo", num_envs=64, env_kwargs={"num_threads": 1})
    return harness.race({"erl": ours, "stable-baselines3": theirs}, repeats=3, warm_up=False)


if __name__ == "__main__":
    harness.pin(1)
    if sys.argv[1:2] == ["released"]:
        harness.record("slots_released", released(sys.argv[2]))
    else:
        for name in sys.argv[1:] or ["scaling", "free", "es", "ppo"]:
            harness.record(f"slots_{name}", globals()[name]())
